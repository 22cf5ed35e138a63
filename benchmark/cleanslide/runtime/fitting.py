"""Fits a detector. Each patch is sent only when the detector asks for it."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cleanslide.cache.store import Cache, Draft, Entry, is_blank, lock
from cleanslide.errors import DetectorFailed
from cleanslide.runtime.calls import Capabilities, Cost, constructed, finish_stage
from cleanslide.runtime.detector import FIT, SCORE, Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.process import Arrays, Message, Process, Settings
from cleanslide.runtime.sandbox import Folders


class Server(Protocol):
    """Answers a detector's requests during `fit`. It can name only positions, so nothing else can be reached."""

    def sets(self) -> dict[str, tuple[str, np.ndarray]]:
        """Returns the name of each sequence that `fit` gets, with the name and value of its array attribute."""

    def answer(self, request: dict[str, Any]) -> Message: ...


class TrainingData(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def classes(self) -> Sequence[str] | None:
        """The artifact types that its masks hold, if it has masks."""

    def features(self, detector: Detector, cache: Cache) -> list[FeatureRequest]: ...

    def server(self, process: Process, seed: int, cache: Cache) -> Server: ...


@dataclass(frozen=True)
class Fit:
    """One model. A detector without `fit` has no data here, and so has the same model for every pool and fold."""

    detector: Detector
    capabilities: Capabilities
    data: TrainingData | None
    seed: int
    entry: Entry  # Holds the saved model, if the detector saves one.

    @classmethod
    def of(
        cls, detector: Detector, capabilities: Capabilities, data: TrainingData | None, seed: int, cache: Cache
    ) -> "Fit":
        data = data if capabilities.fits else None
        entry = cache.entry("models", detector.stages[FIT].key, data and data.key, seed)
        return cls(detector, capabilities, data, seed, entry)

    @property
    def scoring_key(self) -> tuple[str, str]:
        return self.entry.key, self.detector.stages[SCORE].key

    def features(self, cache: Cache) -> list[FeatureRequest]:
        return self.data.features(self.detector, cache) if self.data else []

    @contextmanager
    def fitted(self, settings: Settings, cache: Cache, save_to: Path | None = None) -> Iterator[tuple[Process, Cost]]:
        """Yields a process that has just fitted. Checkpoints outlive a failure, so that the next try can resume."""
        checkpoints = cache.root / "checkpoints" / self.entry.key
        folders = {"checkpoints": (checkpoints, True)} | ({"model": (save_to, True)} if save_to else {})
        with ExitStack() as running:
            with lock(checkpoints):
                # An empty checkpoint may be damaged, or may be a flag. If the fit fails with one, it starts afresh.
                doubtful = any(file.is_file() and is_blank(file) for file in checkpoints.rglob("*"))
                try:
                    fitted = self._fit(running, settings, cache, folders)
                except DetectorFailed:
                    if not doubtful:
                        raise
                    running.close()
                    for folder, _ in folders.values():
                        shutil.rmtree(folder, ignore_errors=True)
                    fitted = self._fit(running, settings, cache, folders)
                shutil.rmtree(checkpoints, ignore_errors=True)
            yield fitted

    def _fit(self, running: ExitStack, settings: Settings, cache: Cache, folders: Folders) -> tuple[Process, Cost]:
        assert self.data
        for folder, _ in folders.values():
            folder.mkdir(exist_ok=True)
        process = running.enter_context(constructed(self.detector, settings, **folders))
        began, paths, server = time.perf_counter(), process.sandbox.paths, self.data.server(process, self.seed, cache)
        arrays = {name: array for name, (_, array) in server.sets().items()}
        sets = [(name, attribute) for name, (attribute, _) in server.sets().items()]
        given: dict[str, Any] = {
            "seed": self.seed,
            "checkpoints": paths["checkpoints"],
            "sets": sets,
            "classes": self.data.classes,
        }
        process.call("fit", arrays, server.answer, **given)
        if "model" in folders:
            process.call("save", folder=paths["model"])
        return process, finish_stage(process, FIT, began)

    @contextmanager
    def loaded(self, settings: Settings, model: Path) -> Iterator[Process]:
        with constructed(self.detector, settings, model=(model, False)) as process:
            process.call("load", folder=process.sandbox.paths["model"])
            yield process

    def save(self, draft: Draft, settings: Settings, cache: Cache) -> None:
        with self.fitted(settings, cache, draft.path / "model") as (_, cost):
            draft.facts["cost"] = cost.model_dump()

    @contextmanager
    def ready(self, settings: Settings, cache: Cache) -> Iterator[tuple[Process, Cost]]:
        """Yields a new process in which the detector can score, and what its fit cost."""
        if self.capabilities.saves:
            with self.loaded(settings, self.entry.path / "model") as process:
                yield process, Cost(**self.entry.facts.get("cost", {}))
        elif self.capabilities.fits:
            with self.fitted(settings, cache) as ready:
                yield ready
        else:
            with constructed(self.detector, settings) as process:
                yield process, Cost()


def serve_items(
    process: Process, request: dict[str, Any], length: int, step: int, fetch: Callable[[list[int]], Arrays]
) -> Message:
    """Answers a request about a sequence of `length` items, of which up to `step` may be fetched at once."""
    if request.get("op") == "count":
        return {"length": length, "step": step}, {}
    indices = request.get("indices")
    if not (
        isinstance(indices, list)
        and 0 < len(indices) <= step
        and all(type(index) is int and 0 <= index < length for index in indices)
    ):
        raise process.failure("asked for something that is not in the pool")
    return {}, fetch(indices)
