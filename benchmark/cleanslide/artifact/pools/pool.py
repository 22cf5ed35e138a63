"""The patches that one fold is fitted on: clean ones and, for a supervised detector, annotated ones too."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as once
from itertools import compress
from typing import Any, Literal, get_args

import numpy as np

from cleanslide.artifact.maps.inputs import Inputs
from cleanslide.artifact.pools.ink_list import InkList
from cleanslide.artifact.pools.layout import Layout, cells_of, distinct_tiles
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.protocol import PoolRule
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.data.constants import WINDOW_CELLS, WINDOW_PX
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.slides.frame import Frame
from cleanslide.data.slides.reader import Corner
from cleanslide.runtime.batches import permutation
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.fitting import serve_items
from cleanslide.runtime.manifest import TileSize
from cleanslide.runtime.process import Arrays, Message, Process
from cleanslide.runtime.worker.pool import MASKS, PIXELS

_PATCHES_PER_MESSAGE = 8
_MAX_INDICES = 1024


@dataclass(frozen=True)
class SlidePool:
    """The patches that one slide gives to a pool."""

    slide: LabelledSlide
    patches: tuple[Corner, ...]
    weight: float
    annotated: int = 0  # How many of them have a mark. Those come last.

    @property
    def clean(self) -> tuple[Corner, ...]:
        return self.patches[: len(self.patches) - self.annotated]


@dataclass(frozen=True)
class Pool:
    shares: tuple[SlidePool, ...]
    inked: int = 0  # Patches that were left out for their ink.
    classes: tuple[str, ...] | None = None  # Only a supervised detector's pool has these, and masks.

    @property
    def size(self) -> int:
        return sum(len(share.patches) for share in self.shares)

    @property
    def key(self) -> str:
        """The key goes by content, so that rules which pick the same patches share one fit."""
        patches = [(each.slide.identity, each.slide.pixels.key, each.patches, each.weight) for each in self.shares]
        labels = self.classes, [each.slide.truth.entry.key for each in self.shares]
        return digest(patches, *(() if self.classes is None else labels))

    def features(self, detector: Detector, cache: Cache) -> list[FeatureRequest]:
        return Inputs(detector, "fit", cache).requests((each.slide, each.patches) for each in self.shares)

    def server(self, process: Process, seed: int, cache: Cache) -> "_PoolServer":
        return _PoolServer(process, self, seed, cache)


@dataclass(frozen=True)
class PoolSpec:
    """A pool's rule, together with the ink list and the other pool that it names."""

    rule: PoolRule
    ink_list: InkList | None = None
    size_of: "PoolSpec | None" = None
    margin_px: float = 0  # What must be unmarked around a clean patch.
    classes: tuple[str, ...] | None = None  # With these, it has annotated patches too.

    def for_detector(self, supervised: bool, frame: Frame, types: Sequence[str]) -> "PoolSpec":
        if supervised:
            return replace(self, classes=tuple(types))
        other = self.size_of and self.size_of.for_detector(supervised, frame, types)
        return replace(self, size_of=other, margin_px=frame.margin_px)

    @property
    def ink(self) -> Literal["reviewed", "colour"] | None:
        return "reviewed" if self.ink_list else None if self.rule.ink == "keep" else "colour"

    def candidates(self, layout: Layout) -> tuple[Corner, ...]:
        """An injected copy has none, since its clean patches are its control's."""
        return () if layout.slide.control else layout.clean_patches(self.rule.tissue, self.margin_px)

    def patches(self, layout: Layout) -> tuple[Corner, ...]:
        if not (candidates := self.candidates(layout)):
            return ()
        if self.ink_list:
            listed = self.ink_list.patches.get(layout.slide.name, ())
            return tuple(patch for patch in candidates if patch not in listed)
        if self.ink:
            stats = read_patch_stats(layout.stats)
            return tuple(patch for patch in candidates if not stats.inky(patch))
        return candidates


def build_pool(spec: PoolSpec, training: Sequence[Layout]) -> Pool:
    rule, layouts = spec.rule, sorted(training, key=lambda layout: layout.slide.identity)
    picked = [spec.patches(layout) for layout in layouts]
    inked = sum(len(spec.candidates(layout)) for layout in layouts) - sum(map(len, picked))
    if spec.size_of:
        picked = subsampled(picked, build_pool(spec.size_of, training).size, rule.seed)
    marked = [() if spec.classes is None else layout.annotated_patches(rule.tissue) for layout in layouts]
    givers = [
        SlidePool(layout.slide, clean + annotated, 1, len(annotated))
        for layout, clean, annotated in zip(layouts, picked, marked, strict=True)
        if clean or annotated
    ]
    sizes = [len(each.patches) for each in givers]
    rescale = sum(sizes) / sum(size**rule.balance for size in sizes) if sizes else 1
    shares = (replace(each, weight=len(each.patches) ** (rule.balance - 1) * rescale) for each in givers)
    return Pool(tuple(shares), inked, spec.classes)


def subsampled(by_slide: Sequence[tuple[Corner, ...]], size: int, seed: int) -> list[tuple[Corner, ...]]:
    """Draws at most `size` of all the slides' patches at random, and keeps their order."""
    ends = np.cumsum([0, *map(len, by_slide)])
    kept = np.random.RandomState(seed).permutation(ends[-1]) < size
    return [tuple(compress(patches, kept[start:])) for patches, start in zip(by_slide, ends, strict=False)]


class _PoolServer:
    def __init__(self, process: Process, pool: Pool, seed: int, cache: Cache) -> None:
        self._process, self._pool = process, pool
        self._secret = seed, [each.slide.identity for each in pool.shares]
        self._inputs = Inputs(process.detector, "fit", cache)
        self._places = once(self._shuffled_places)
        self._masks = once(self._masks_of)

    def _masks_of(self, index: int) -> dict[Corner, bytes]:
        """Returns the masks of a slide's annotated patches, compressed. The others' are all zero."""
        share = self._pool.shares[index]
        mask = share.slide.truth.mask(self._pool.classes or ()) if share.annotated else np.empty(0)
        return {patch: zlib.compress(mask[cells_of(patch)].tobytes(), 1) for patch in share.patches[len(share.clean) :]}

    def _mask(self, index: int, patch: Corner) -> np.ndarray:
        stored = self._masks(index).get(patch)
        cells = zlib.decompress(stored) if stored else bytes(WINDOW_CELLS**2)
        return np.frombuffer(cells, np.uint8).reshape(WINDOW_CELLS, WINDOW_CELLS)

    def _shuffled_places(self, tile_px: int) -> np.ndarray:
        """Returns rows of slide, x and y. The tiles of a patch's own size are the patches."""
        tiles = (distinct_tiles(each.patches, tile_px) for each in self._pool.shares)
        rows = np.concatenate([np.insert(np.array(corners), 0, index, axis=1) for index, corners in enumerate(tiles)])
        return rows[permutation(len(rows), self._secret)]

    def sets(self) -> dict[str, tuple[str, np.ndarray]]:
        return {"": ("weights", np.array([each.weight for each in self._pool.shares])[self._places(WINDOW_PX)[:, 0]])}

    def answer(self, request: dict[str, Any]) -> Message:
        which = request.get("tiles")
        tiles = {size: side for size in get_args(TileSize) if (side := self._inputs.frame.tile_px(size))}
        offered: dict[Any, int] = tiles | self._inputs.encoders
        sizes = offered | dict.fromkeys([None, *[MASKS] * (self._pool.classes is not None)], WINDOW_PX)
        if not isinstance(which, str | int | None) or which not in sizes:
            return {"error": f"pool.tiles takes one of {[*offered]}, not {which!r}"}, {}
        rows = self._places(sizes[which])
        step = min(_MAX_INDICES, self._inputs.at_once(_PATCHES_PER_MESSAGE) * (WINDOW_PX // sizes[which]) ** 2)

        def fetch(indices: list[int]) -> Arrays:
            if which == MASKS:
                return {PIXELS: np.stack([self._mask(index, (x, y)) for index, x, y in rows[indices].tolist()])}
            places = [(self._pool.shares[index].slide, (x, y)) for index, x, y in rows[indices].tolist()]
            return self._inputs.windows(places) if which is None else {PIXELS: self._inputs.tiles(which, places)}

        return serve_items(self._process, request, len(rows), step, fetch)
