"""Runs one detector, and answers the harness's calls on the socket that it was given as standard input."""

from __future__ import annotations

import faulthandler
import fcntl
import importlib
import inspect
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from . import wire
from .audit import Audit
from .pool import PIXELS, Pool, unwrap
from .resources import BatchHalver, torch_lacks_gpu, usage
from .tuner import Tuner

_Reply = tuple[dict[str, Any], dict[str, np.ndarray]]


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


class Worker:
    """Each public method is one call of the harness."""

    def __init__(self, channel: socket.socket, scratch: Path, inherited_kb: int) -> None:
        self._channel, self._lock, self._inherited_kb = channel, scratch / "wire.lock", inherited_kb
        self._audit = Audit(scratch)
        self._kind: Any = None
        self._detector: Any = None
        self._needs_gpu = False
        self._in_parts = BatchHalver()
        self._precisions: set[tuple[str, str]] = set()

    def describe(self, _: object, code: str, keywords: list[str], paths: list[str]) -> _Reply:
        self._audit.start(code, paths)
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
    ) -> _Reply:
        self._needs_gpu = needs_gpu
        self._check_gpu()
        tuner = {"tuner": Tuner(arrays["sample"], self._precisions)} if arrays else {}
        self._detector = self._kind(**params, **tuner, **{name: Path(path) for name, path in weights.items()})
        return {}, {}

    def encode(self, arrays: dict[str, np.ndarray], name: str) -> _Reply:
        encoder, tiles = getattr(self._detector, f"encode_{name}"), arrays[PIXELS]
        return {}, {"out": self._in_parts(lambda part: _numbers(encoder(tiles[part])), len(tiles))}

    def fit(self, arrays: dict[str, np.ndarray], seed: int, checkpoints: str, sets: list[tuple[str, str]]) -> _Reply:
        """`sets` names each sequence that the detector gets, and the attribute that holds its array."""
        pools = (Pool(self._ask, name, Path(checkpoints), {attribute: arrays[name]}) for name, attribute in sets)
        self._detector.fit(*pools, seed)
        return {}, {}

    def save(self, _: object, folder: str) -> _Reply:
        self._detector.save(Path(folder))
        return {}, {}

    def load(self, _: object, folder: str) -> _Reply:
        loaded = self._detector.load(Path(folder))
        if isinstance(loaded, self._kind):  # The detector's `load` is a class method.
            self._detector = loaded
        return {}, {}

    def score(self, arrays: dict[str, np.ndarray], seeds: list[int]) -> _Reply:
        def score(part: slice) -> np.ndarray:
            windows = unwrap({name: array[part] for name, array in arrays.items()})
            return _numbers(self._detector.score(windows, np.array(seeds[part], np.int64)))

        return {}, {"out": self._in_parts(score, len(seeds))}

    def compare_fits(self, arrays: dict[str, np.ndarray], seeds: list[int], folders: list[str]) -> _Reply:
        found = self._detector.compare_fits([*map(Path, folders)], unwrap(arrays), np.array(seeds, np.int64))
        return {}, {name: _numbers(values) for name, values in found.items()}

    def serve(self) -> None:
        while True:
            call, arrays = wire.receive(self._channel)
            try:
                reply, arrays = getattr(self, call.pop("op"))(arrays, **call)
            except _NotNumbers as error:
                reply, arrays = {"instead": str(error)}, {}
            self._check_gpu()
            self._audit.log_modules()
            with self._turn():
                wire.send(
                    self._channel,
                    {**reply, "op": "done", "precisions": sorted(self._precisions), **usage(self._inherited_kb)},
                    arrays,
                )

    def _check_gpu(self) -> None:
        """PyTorch falls back on the CPU silently. That is an error if a GPU was asked for."""
        if self._needs_gpu and torch_lacks_gpu():
            version = sys.modules["torch"].__version__
            raise RuntimeError(f"a GPU was asked for, but PyTorch {version} sees none. Is it a CUDA build?")
        if self._detector is not None and os.environ.get("CUDA_VISIBLE_DEVICES") and torch_lacks_gpu():
            self._audit.log("gpu", "unused")

    def _ask(self, request: dict[str, Any]) -> _Reply:
        with self._turn():
            wire.send(self._channel, request)
            return wire.receive(self._channel)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Takes a lock on the socket, which threads and a data loader's forked processes all share."""
        with self._lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)


def _die_with_the_harness(channel: socket.socket) -> None:
    if sys.platform == "linux":  # Inside a container the parent is not the harness.
        watch = select.poll()
        watch.register(channel, select.POLLHUP)
        watch.poll()
    else:  # On macOS, poll cannot be trusted to wait for a hang-up alone.
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def main(inherited_kb: int = 0) -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit(f"cleanslide needs Python 3.10 or later here, and this is {sys.version.split()[0]}")
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # The harness asks where a detector hangs.
    threading.Thread(target=_die_with_the_harness, args=(channel,), daemon=True).start()
    scratch = Path(sys.argv[1])
    os.chdir(scratch / "tmp")
    try:
        Worker(channel, scratch, inherited_kb).serve()
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        os._exit(1)  # This does not wait for threads that the detector left running.
