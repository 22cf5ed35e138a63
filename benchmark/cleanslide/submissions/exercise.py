"""Puts a detector of either task through the contract. Each public method is one property that it must have."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.process import Process, Settings
from cleanslide.errors import DetectorFailed

SEED = 42
_TOLERANCE = 1e-3  # Room for a GPU's kernels, which round differently from call to call.
_Start = Callable[[], AbstractContextManager[Process]]


class Differs(DetectorFailed):
    pass


class NotApplicable(Exception):
    pass


class Exercise(ABC):
    advice: ClassVar[str]  # The name of the check `sense`, which only warns.

    def __init__(self, detector: Detector, settings: Settings, scratch: Cache) -> None:
        self._detector, self._settings, self._scratch = detector, settings, scratch
        self._fresh: _Start | None = None  # A way to a new process that is known to repeat the first one.
        self._model = scratch.root / "model"

    def imports(self) -> str:
        abilities = calls.probe(self._detector, self._settings)
        self._fit = self._fit_for(abilities)
        return "it fits and saves" if abilities.saves else "it fits" if abilities.fits else "it has no fit"

    def runs(self) -> str:
        self._encode()
        with self._fitted(save=self._fit.abilities.saves) as process:
            self._scores = self._score(process)
        return ""

    def rerun(self) -> str:
        return self._repeats(lambda: self._fitted(save=False))

    def save_and_load(self) -> str:
        if not self._fit.abilities.saves:
            raise NotApplicable("it has no save and load")
        return self._repeats(lambda: self._fit.loaded(self._settings, self._model))

    def order_and_batching(self) -> str:
        """In a fresh process, since one that has seen every window would hide what it kept from them."""
        if self._fresh is None:
            raise NotApplicable("its scores differ even in the same order")
        with self._fresh() as process:
            return same(self._scores, self._score(process, alone=True))

    @abstractmethod
    def encoders(self) -> str: ...

    @abstractmethod
    def sense(self) -> str:
        """What is to be found scores higher than what is not."""

    @abstractmethod
    def _fit_for(self, abilities: calls.Abilities) -> Fit[Any]: ...

    @abstractmethod
    def _encode(self) -> None: ...

    @abstractmethod
    def _score(self, process: Process, alone: bool = False) -> np.ndarray:
        """`alone` takes the inputs one at a time, and backwards."""

    def _repeats(self, start: _Start) -> str:
        with start() as process:
            detail = same(self._scores, self._score(process))
        self._fresh = start
        return detail

    @contextmanager
    def _fitted(self, save: bool) -> Iterator[Process]:
        if not self._fit.abilities.fits:
            with calls.constructed(self._detector, self._settings) as process:
                yield process
        else:
            with self._fit.fitted(self._settings, self._scratch, self._model if save else None) as (process, _):
                yield process


def auroc_of(negatives: np.ndarray, positives: np.ndarray) -> float:
    ranks = [np.searchsorted(np.sort(negatives), positives, side) for side in ("left", "right")]
    return float(np.mean(ranks)) / len(negatives)


def same(first: np.ndarray, second: np.ndarray, what: str = "scores") -> str:
    if first.shape != second.shape:
        raise Differs(f"{what} have the shapes {first.shape[1:]} and {second.shape[1:]}")
    first, second = first.astype(float), second.astype(float)
    # Not of the range, which a few inked cells can stretch until any noise on the others passes.
    low, middle, high = np.percentile(first, [10, 50, 90])
    gaps, allowed = np.abs(first - second), _TOLERANCE * (high - low + np.abs(first - middle)) + 1e-6 * np.abs(first)
    if (gaps > allowed).any():
        raise Differs(f"{what} differ by up to {gaps.max():.3g}, where most span {high - low:.3g}")
    return f"within {gaps.max():.1g}" if gaps.any() else ""
