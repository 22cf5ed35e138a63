"""Gives a detector its windows, as pixels or features, and stitches its scores into a map of each slide."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache as once
from itertools import chain
from math import prod
from typing import ClassVar

import numpy as np

from cleanslide.artifact.pools.layout import Layout, cells_of, corner_of, tile_ids, tiles_of
from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import WINDOW_CELLS, WINDOW_PX
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.splits import group_by
from cleanslide.data.slides.reader import Corner
from cleanslide.execution.plan import FeatureSizes, TaskContext
from cleanslide.execution.tasks import ScoreTask
from cleanslide.runtime import calls
from cleanslide.runtime.batches import batches, prefetch, shuffled
from cleanslide.runtime.calls import Cost, finish_stage
from cleanslide.runtime.detector import SCORE, Detector
from cleanslide.runtime.features import SHARD_PIXELS, FeatureRequest, FeatureStore, content_hash, read_features
from cleanslide.runtime.fitting import Fit
from cleanslide.runtime.manifest import Use
from cleanslide.runtime.process import Arrays, Process, Settings
from cleanslide.runtime.worker.pool import PIXELS

Place = tuple[LabelledSlide, Corner]
MAP_FILE = "map.npy"
_BATCHES_AHEAD = 4
_GROUP_SLIDES = 8  # Slides whose windows are shuffled together. A killed run loses one group at most.


@dataclass(frozen=True)
class Tiles:
    """A slide's tiles of one size, as the feature cache sees them."""

    stage: ClassVar[str] = "Encoding tiles"
    sets_per_task: ClassVar[int] = 4
    mixed: ClassVar[bool] = False
    slide: LabelledSlide
    side_px: int
    groups_per_shard: int = SHARD_PIXELS // WINDOW_PX**2

    @property
    def key(self) -> str:
        return self.slide.pixels.key

    @property
    def identity(self) -> str:
        return self.slide.identity

    def batch_size(self, settings: Settings) -> int:
        return settings.batch_size * (WINDOW_PX // self.side_px) ** 2

    def group(self, ids: np.ndarray) -> list[list[int]]:
        return group_by(ids.tolist(), lambda tile: tuple(side // WINDOW_PX for side in corner_of(tile)))

    def read(self, image_id: int) -> np.ndarray:
        return self.slide.pixels.square(corner_of(image_id), self.side_px)


class Inputs:
    def __init__(self, detector: Detector, use: Use, cache: Cache) -> None:
        self._detector, self._cache = detector, cache
        self.encoders = detector.encoders_for(use)
        self._stores: dict[tuple[str, str], FeatureStore] = {}

    def store(self, encoder: str, slide: LabelledSlide) -> FeatureStore:
        if (key := (encoder, slide.pixels.key)) not in self._stores:
            tiles = Tiles(slide, self._detector.encoders[encoder].tile)
            base = self.store(encoder, slide.control) if slide.control else None
            self._stores[key] = FeatureStore.of(self._detector, encoder, tiles, self._cache, base)
        return self._stores[key]

    def requests(self, boxes: Iterable[tuple[LabelledSlide, Sequence[Corner]]]) -> list[FeatureRequest]:
        """Returns the features that are needed for each slide's windows or patches."""
        return [
            (self.store(name, slide), np.unique(tile_ids(corners, tile_px)))
            for slide, corners in boxes
            for name, tile_px in self.encoders.items()
            if corners
        ]

    def windows(self, places: Sequence[Place]) -> Arrays:
        if not self.encoders:
            return {PIXELS: self.tiles(WINDOW_PX, places)}
        arrays = {}
        for name, tile_px in self.encoders.items():
            flat = self.tiles(name, [(slide, tile) for slide, corner in places for tile in tiles_of(corner, tile_px)])
            arrays[name] = flat.reshape(len(places), WINDOW_PX // tile_px, WINDOW_PX // tile_px, *flat.shape[1:])
        return arrays

    def tiles(self, which: str | int, places: Sequence[Place]) -> np.ndarray:
        """Returns an encoder's features if given its name, or pixels if given a tile's size."""
        if isinstance(which, int):
            return np.stack([slide.pixels.square(corner, which) for slide, corner in places])
        ids = tile_ids([corner for _, corner in places], WINDOW_PX).tolist()
        return read_features([(self.store(which, slide), tile) for (slide, _), tile in zip(places, ids, strict=True)])


def window_seed(seed: int, identity: str, corner: Corner) -> int:
    return seed_from(seed, identity, corner)


def on_cells(window: np.ndarray) -> np.ndarray:
    return window.repeat(WINDOW_CELLS // window.shape[0], 0).repeat(WINDOW_CELLS // window.shape[1], 1)


def stitch(scores: Mapping[Corner, np.ndarray], grid: tuple[int, int]) -> np.ndarray:
    """Overlapping cells are averaged, and cells under no window are NaN."""
    total, count = np.zeros(grid), np.zeros(grid, np.uint8)
    for corner, window in sorted(scores.items()):
        total[cells_of(corner)] += on_cells(window)[: grid[0], : grid[1]]
        count[cells_of(corner)] += 1
    with np.errstate(invalid="ignore"):
        total /= count
    return total.astype(np.result_type(np.float32, *{window.dtype for window in scores.values()}), copy=False)


@dataclass(frozen=True)
class ScoreSlides(ScoreTask):
    layouts: tuple[Layout, ...]
    entries: tuple[Entry, ...]  # Each slide's map.
    apart: bool  # Whether each batch must come from one slide.

    @classmethod
    def of(cls, fit: Fit, layouts: Sequence[Layout], cache: Cache, apart: bool = False) -> "ScoreSlides":
        return cls(fit, tuple(layouts), tuple(map_entry(fit, layout, cache) for layout in layouts), apart)

    @property
    def key(self) -> str:
        return digest([entry.key for entry in self.entries])

    def done(self) -> bool:
        return all(entry.done for entry in self.entries)

    def features(self, cache: Cache) -> list[FeatureRequest]:
        return Inputs(self.fit.detector, "score", cache).requests((each.slide, each.windows) for each in self.layouts)

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        return sum(4 * prod(layout.slide.pixels.slide.grid) for layout in self.layouts)

    def run(self, context: TaskContext) -> Iterator[float]:
        # Locks are taken in the order of their keys, so that two runs cannot wait for each other.
        entries = sorted(zip(self.entries, self.layouts, strict=True), key=lambda pair: pair[0].key)
        total, scored = sum(len(layout.windows) for layout in self.layouts), 0
        with ExitStack() as running:
            start = once(lambda: running.enter_context(self.fit.ready(context.settings, context.cache)))
            families = group_by(entries, lambda pair: pair[1].slide.original.name)
            for several in batches(families, 1 if self.apart else _GROUP_SLIDES):
                group = sorted(chain(*several), key=lambda pair: pair[0].key)
                with ExitStack() as writing:
                    drafts = [
                        (draft, each) for entry, each in group if (draft := writing.enter_context(entry.writing()))
                    ]
                    for count in self._score(drafts, *start(), context.cache) if drafts else ():
                        yield (scored := scored + count) / total

    def _score(
        self, drafts: list[tuple[Draft, Layout]], process: Process, fit_cost: Cost, cache: Cache
    ) -> Iterator[int]:
        """Scores the slides' windows in one shuffled order, and yields the size of each batch."""
        began, seed, inputs = time.perf_counter(), self.fit.seed, Inputs(self.fit.detector, "score", cache)
        layouts = sorted((layout for _, layout in drafts), key=lambda layout: layout.slide.identity)
        places = [(layout.slide, window) for layout in layouts for window in layout.windows]
        scores: dict[str, dict[Corner, np.ndarray]] = {layout.slide.name: {} for layout in layouts}
        parts = [
            *batches(shuffled(places, seed, [each.slide.identity for each in layouts]), process.settings.batch_size)
        ]
        scored: dict[object, np.ndarray] = {}
        with closing(prefetch(inputs.windows, parts, _BATCHES_AHEAD)) as read:
            for batch, windows in zip(parts, read, strict=True):
                # A copy's window has the seed of the control's. If it has the same content too, it is scored once.
                seeds = [window_seed(seed, slide.original.identity, corner) for slide, corner in batch]
                keys = [(seed, content_hash(*arrays)) for seed, *arrays in zip(seeds, *windows.values(), strict=True)]
                if new := [*{key: index for index, key in enumerate(keys) if key not in scored}.values()]:
                    some = windows if len(new) == len(batch) else {name: each[new] for name, each in windows.items()}
                    found = calls.score(process, some, [seeds[index] for index in new])
                    scored |= zip((keys[index] for index in new), found, strict=True)
                for (slide, corner), key in zip(batch, keys, strict=True):
                    scores[slide.name][corner] = scored[key]
                yield len(batch)
        costs = [fit_cost.divided(len(self.layouts)), finish_stage(process, SCORE, began).divided(len(drafts))]
        for draft, layout in drafts:
            np.save(draft.path / MAP_FILE, stitch(scores.pop(layout.slide.name), layout.slide.pixels.slide.grid))
            encoding = [inputs.store(name, layout.slide).cost() for name in self.fit.detector.encoders]
            draft.facts["cost"] = Cost.total([*encoding, *costs]).model_dump()


def map_entry(fit: Fit, layout: Layout, cache: Cache) -> Entry:
    return cache.entry("maps", fit.scoring_key, layout.slide.original.identity, layout.slide.pixels.key, layout.windows)
