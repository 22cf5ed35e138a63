"""Calls a detector's methods with what the harness sent, and turns their answers into arrays."""

from __future__ import annotations

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .pool import PIXELS, Ask, Pool, unwrap
from .resources import BatchHalver, torch_lacks_gpu
from .tuner import Tuner

Reply = tuple[dict[str, Any], dict[str, np.ndarray]]


class _NotNumbers(Exception):
    pass


def _numbers(answer: object) -> np.ndarray:
    """Returns the answer as a new array, because the detector may reuse its buffer."""
    try:
        array = np.asarray(answer).copy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise _NotNumbers(f"a {type(answer).__name__} that is no array ({error})") from None
    if array.dtype.kind not in "biuf":
        raise _NotNumbers("None" if answer is None else f"a {type(answer).__name__} of {array.dtype}")
    return array


class Methods:
    """Each public method but `answer` is one call of the harness. `ask` gets the items of a pool."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._kind: Any = None
        self.detector: Any = None
        self._needs_gpu = False
        self._in_parts = BatchHalver()
        self.precisions: set[tuple[str, str]] = set()

    def describe(self, _: object, code: str, keywords: list[str]) -> Reply:
        sys.path.insert(0, code)
        self._kind = importlib.import_module("detector").Detector
        methods = [name for name in dir(self._kind) if callable(getattr(self._kind, name, None))]
        try:
            inspect.signature(self._kind).bind(**dict.fromkeys(keywords))
        except TypeError as error:
            return {"methods": methods, "refused": str(error)}, {}
        return {"methods": methods, "refused": None}, {}

    def construct(
        self, arrays: dict[str, np.ndarray], params: dict[str, Any], weights: dict[str, str], needs_gpu: bool
    ) -> Reply:
        self._needs_gpu = needs_gpu
        self._check_gpu()
        tuner = {"tuner": Tuner(arrays["sample"], self.precisions)} if arrays else {}
        self.detector = self._kind(**params, **tuner, **{name: Path(path) for name, path in weights.items()})
        return {}, {}

    def encode(self, arrays: dict[str, np.ndarray], name: str) -> Reply:
        encoder, tiles = getattr(self.detector, f"encode_{name}"), arrays[PIXELS]
        return {}, {"out": self._in_parts(lambda part: _numbers(encoder(tiles[part])), len(tiles))}

    def fit(
        self,
        arrays: dict[str, np.ndarray],
        seed: int,
        checkpoints: str,
        sets: list[tuple[str, str]],
        classes: list[str] | None,
    ) -> Reply:
        """`sets` names each sequence that the detector gets, and the attribute that holds its array."""
        pools = (
            Pool(self._ask, name, Path(checkpoints), {attribute: arrays[name]}, classes) for name, attribute in sets
        )
        self.detector.fit(*pools, seed)
        return {}, {}

    def save(self, _: object, folder: str) -> Reply:
        self.detector.save(Path(folder))
        return {}, {}

    def load(self, _: object, folder: str) -> Reply:
        loaded = self.detector.load(Path(folder))
        if isinstance(loaded, self._kind):  # The detector's `load` is a class method.
            self.detector = loaded
        return {}, {}

    def score(self, arrays: dict[str, np.ndarray], seeds: list[int]) -> Reply:
        def score(part: slice) -> np.ndarray:
            windows = unwrap({name: array[part] for name, array in arrays.items()})
            return _numbers(self.detector.score(windows, np.array(seeds[part], np.int64)))

        return {}, {"out": self._in_parts(score, len(seeds))}

    def score_slide(self, arrays: dict[str, np.ndarray], seed: int) -> Reply:
        return {}, {"out": _numbers(self.detector.score_slide(arrays[PIXELS], seed))}

    def compare_fits(self, arrays: dict[str, np.ndarray], seeds: list[int], folders: list[str]) -> Reply:
        found = self.detector.compare_fits([*map(Path, folders)], unwrap(arrays), np.array(seeds, np.int64))
        return {}, {name: _numbers(values) for name, values in found.items()}

    def answer(self, call: dict[str, Any], arrays: dict[str, np.ndarray]) -> Reply:
        try:
            reply = getattr(self, call.pop("op"))(arrays, **call)
        except _NotNumbers as error:
            reply = {"instead": str(error)}, {}
        self._check_gpu()
        return reply

    def _check_gpu(self) -> None:
        """PyTorch falls back on the CPU silently. That is an error if a GPU was asked for."""
        if self._needs_gpu and torch_lacks_gpu():
            version = sys.modules["torch"].__version__
            raise RuntimeError(f"a GPU was asked for, but PyTorch {version} sees none. Is it a CUDA build?")
