"""Fits a detector on a pool, serving each patch or tile when the detector asks for it."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Protocol, get_args

import numpy as np
from typing_extensions import TypeVar

from cleanslide.cache.store import Cache, Draft, Entry, lock
from cleanslide.detection.calls import Abilities, constructed
from cleanslide.detection.cost import cost_of
from cleanslide.detection.detector import Detector
from cleanslide.detection.inputs import Inputs
from cleanslide.detection.manifest import TileSize
from cleanslide.detection.order import permutation
from cleanslide.detection.process import Arrays, Message, Process, Settings
from cleanslide.detection.worker.pool import PIXELS
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.pools.pool import Pool
from cleanslide.protocol import WINDOW_PX

_PATCHES_A_MESSAGE = 8
_MAX_INDICES = 1024

Ready = tuple[Process, list[dict[str, Any]]]  # With what its fit cost.


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


class Server(Protocol):
    def given(self) -> Arrays:
        """What goes with the call of `fit`. All else has to be asked for."""

    def answer(self, request: dict[str, Any]) -> Message: ...


Taught = TypeVar("Taught", bound=Keyed, default=Pool)


@dataclass(frozen=True)
class Fit(Generic[Taught]):
    """One model. A detector with no `fit` has no pool here, and so the same model for every pool and fold."""

    detector: Detector
    abilities: Abilities
    pool: Taught | None
    seed: int
    entry: Entry  # Holds the saved model, if the detector saves.
    server: Callable[[Process, Taught, int, Cache], Server]

    @classmethod
    def of(
        cls,
        detector: Detector,
        abilities: Abilities,
        pool: Taught | None,
        seed: int,
        cache: Cache,
        server: Callable[[Process, Any, int, Cache], Server] | None = None,
    ) -> "Fit[Taught]":
        entry = cache.entry("models", detector.key, pool and pool.key, seed)
        return cls(detector, abilities, pool, seed, entry, server or _PoolServer)  # type: ignore[arg-type]

    @classmethod
    def saved(cls, detector: Detector, abilities: Abilities, seed: int, entry: Entry) -> "Fit[Taught]":
        """One that was made elsewhere, and is in `entry` already."""
        return replace(cls.of(detector, abilities, None, seed, detector.cache), entry=entry)

    @contextmanager
    def fitted(self, settings: Settings, cache: Cache, save_to: Path | None = None) -> Iterator[Ready]:
        """A process that has just fitted. Checkpoints outlive a failure, so that the next try resumes."""
        assert self.pool
        checkpoints = cache.root / "checkpoints" / self.entry.key
        folders = {"checkpoints": (checkpoints, True)} | ({"model": (save_to, True)} if save_to else {})
        with ExitStack() as running:
            with lock(checkpoints):
                for folder, _ in folders.values():
                    folder.mkdir(exist_ok=True)
                process = running.enter_context(constructed(self.detector, settings, **folders))
                began, paths = time.perf_counter(), process.place.paths
                server = self.server(process, self.pool, self.seed, cache)
                process.call(
                    "fit",
                    server.given(),
                    server.answer,
                    seed=self.seed,
                    checkpoints=paths["checkpoints"],
                )
                if save_to:
                    process.call("save", folder=paths["model"])
                shutil.rmtree(checkpoints, ignore_errors=True)
            yield process, [cost_of(process, "fit", time.perf_counter() - began)]

    @contextmanager
    def loaded(self, settings: Settings, model: Path) -> Iterator[Process]:
        with constructed(self.detector, settings, model=(model, False)) as process:
            process.call("load", folder=process.place.paths["model"])
            yield process

    def save(self, draft: Draft, settings: Settings, cache: Cache) -> None:
        with self.fitted(settings, cache, draft.path / "model") as (_, costs):
            draft.facts["costs"] = costs

    @contextmanager
    def ready(self, settings: Settings, cache: Cache) -> Iterator[Ready]:
        """A fresh process in which the detector can score."""
        if self.abilities.saves:
            with self.loaded(settings, self.entry.path / "model") as process:
                yield process, self.entry.facts["costs"]
        elif self.abilities.fits:
            with self.fitted(settings, cache) as ready:
                yield ready
        else:
            with constructed(self.detector, settings) as process:
                yield process, []


class _PoolServer:
    """The detector can only name positions in the pool, so nothing outside the pool can be reached."""

    def __init__(self, process: Process, pool: Pool, seed: int, cache: Cache) -> None:
        self._process, self._pool = process, pool
        self._secret = seed, [share.slide.identity for share in pool.shares]
        self._inputs = Inputs(process.detector, "fit", cache)
        self._orders: dict[int, np.ndarray] = {}

    def _places(self, tile_px: int) -> np.ndarray:
        """Shuffled rows of share, x and y. The tiles of a patch's own size are the patches."""
        if tile_px not in self._orders:
            tiles = (distinct_tiles(share.patches, tile_px) for share in self._pool.shares)
            rows = np.concatenate(
                [np.insert(np.array(corners), 0, index, axis=1) for index, corners in enumerate(tiles)]
            )
            self._orders[tile_px] = rows[permutation(len(rows), self._secret)]
        return self._orders[tile_px]

    def given(self) -> Arrays:
        return {"weights": np.array([share.weight for share in self._pool.shares])[self._places(WINDOW_PX)[:, 0]]}

    def answer(self, request: dict[str, Any]) -> Message:
        which = request.get("tiles")
        sizes: dict[Any, int] = {
            None: WINDOW_PX,
            **{size: size for size in get_args(TileSize)},
            **self._inputs.encoders,
        }
        if not isinstance(which, str | int | None) or which not in sizes:
            return {"error": f"pool.tiles takes one of {[*sizes][1:]}, not {which!r}"}, {}
        rows = self._places(sizes[which])
        step = min(_MAX_INDICES, _PATCHES_A_MESSAGE * (WINDOW_PX // sizes[which]) ** 2)

        def fetch(indices: list[int]) -> Arrays:
            places = [(self._pool.shares[share].slide, (x, y)) for share, x, y in rows[indices].tolist()]
            return self._inputs.windows(places) if which is None else {PIXELS: self._inputs.tiles(which, places)}

        return served(self._process, request, len(rows), step, fetch)


def served(
    process: Process, request: dict[str, Any], length: int, step: int, fetch: Callable[[list[int]], Arrays]
) -> Message:
    """Answers for a sequence of `length` items, of which `step` may be asked for at once."""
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
