"""Places a slide's windows, patches and regions on the cell grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanslide.artifact.protocol import (
    PATCH_MIN_TISSUE,
    POOL_STRIDE_PX,
    STANDARD_WINDOW_MIN_TISSUE,
    WINDOW_MIN_TISSUE,
    ProtocolName,
)
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import CELL_PX, TISSUE_METHODS, WINDOW_CELLS, WINDOW_PX, TissueMethod
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.slides.reader import Corner
from cleanslide.data.tissue import TissueMasks, find_tissue

RANKED = "ranked"  # The region of the metrics that need no threshold rule.
CLEAR = "clear"  # Clear-space tissue, such as fat.


def cells_of(corner: Corner) -> tuple[slice, slice]:
    """Returns the cells under a window or patch."""
    column, row = corner[0] // CELL_PX, corner[1] // CELL_PX
    return slice(row, row + WINDOW_CELLS), slice(column, column + WINDOW_CELLS)


def _share(mask: np.ndarray, corner: Corner) -> float:
    return np.count_nonzero(mask[cells_of(corner)]) / WINDOW_CELLS**2


def scoring_windows(tissue: np.ndarray, min_tissue: float = WINDOW_MIN_TISSUE) -> list[Corner]:
    """Windows lie side by side, with one more row and column at the edge. A very small slide gets one."""

    def starts(cells: int) -> list[int]:
        last = max(0, cells * CELL_PX - WINDOW_PX)
        return [*range(0, last, WINDOW_PX), last]

    rows, columns = map(starts, tissue.shape)
    return [(x, y) for y in rows for x in columns if _share(tissue, (x, y)) >= min_tissue]


def covered_by(windows: list[Corner], grid: tuple[int, int]) -> np.ndarray:
    covered = np.zeros(grid, bool)
    for window in windows:
        covered[cells_of(window)] = True
    return covered


def _patch_corners(grid: tuple[int, ...]) -> list[Corner]:
    rows, columns = (range(0, cells * CELL_PX - WINDOW_PX + 1, POOL_STRIDE_PX) for cells in grid)
    return [(x, y) for y in rows for x in columns]


def pool_patches(tissue: np.ndarray, marked: np.ndarray) -> list[Corner]:
    candidates = [corner for corner in _patch_corners(tissue.shape) if not marked[cells_of(corner)].any()]
    return [corner for corner in candidates if _share(tissue, corner) >= PATCH_MIN_TISSUE]


def annotated_patches(tissue: np.ndarray, slide: LabelledSlide) -> list[Corner]:
    """Returns the patches with a mark that have enough tissue, and any that has an artifact on its tissue."""
    marked, found = slide.truth.touched(), tissue & slide.truth.is_artifact()
    return [
        corner
        for corner in _patch_corners(tissue.shape)
        if found[cells_of(corner)].any()
        # An injected copy's other patches are its control's.
        or (not slide.control and marked[cells_of(corner)].any() and _share(tissue, corner) >= PATCH_MIN_TISSUE)
    ]


def with_clean_margin(patches: Sequence[Corner], marked: np.ndarray, margin_px: float) -> tuple[Corner, ...]:
    reach = math.ceil(margin_px / CELL_PX)

    def around(corner: Corner) -> tuple[slice, ...]:
        return tuple(slice(max(0, span.start - reach), span.stop + reach) for span in cells_of(corner))

    return tuple(corner for corner in patches if not marked[around(corner)].any())


def tiles_of(corner: Corner, tile_px: int, margin_px: int = 0) -> list[Corner]:
    """Returns the tiles of a window or patch, row by row."""
    steps = range(-margin_px, WINDOW_PX + margin_px, tile_px)
    return [(corner[0] + x, corner[1] + y) for y in steps for x in steps]


def distinct_tiles(corners: Sequence[Corner], tile_px: int) -> list[Corner]:
    return [*map(corner_of, np.unique(tile_ids(corners, tile_px)).tolist())]


def tile_ids(corners: Sequence[Corner], tile_px: int, margin_px: int = 0) -> np.ndarray:
    """Returns a number for each tile of each window or patch, row by row. Numbers sort as (x, y) does."""
    origins = np.array(corners, np.int64).reshape(-1, 1, 2) + tiles_of((0, 0), tile_px, margin_px)
    return (origins @ np.array([1 << 32, 1])).ravel()


def corner_of(tile_id: int) -> Corner:
    x = (tile_id + (1 << 31)) >> 32  # A tile of a margin can lie above the slide.
    return x, tile_id - (x << 32)


@dataclass(frozen=True)
class Layout:
    """A slide's entries in the cache. Its windows, patches and regions can be read once `entry` is made."""

    slide: LabelledSlide
    masks: Entry
    entry: Entry
    stats: Entry
    stain: Entry
    protocol: ProtocolName

    @classmethod
    def of(cls, slide: LabelledSlide, cache: Cache, protocol: ProtocolName = "standard") -> "Layout":
        masks = cache.entry("tissue", TISSUE_METHODS, slide.pixels.key)
        labels = slide.truth.entry.key, slide.grandqc and slide.grandqc.entry.key
        entry = cache.entry("layout", TISSUE_METHODS, protocol, masks.key, *labels)
        stats, stain = cache.entry("patches", entry.key), cache.entry("patches", "stain", entry.key)
        return cls(slide, masks, entry, stats, stain, protocol)

    def tissue_masks(self) -> TissueMasks:
        return TissueMasks.load(self.masks.ensure(lambda draft: find_tissue(self.slide.pixels).save(draft.path)).path)

    @cached_property
    def _corners(self) -> dict[str, tuple[Corner, ...]]:
        return {name: tuple((x, y) for x, y in corners) for name, corners in self.entry.facts.items()}

    @property
    def windows(self) -> tuple[Corner, ...]:
        return self._corners["windows"]

    def patches(self, method: TissueMethod) -> tuple[Corner, ...]:
        return self._corners[method]

    @cached_property
    def _chosen(self) -> dict[tuple[TissueMethod, float | None], tuple[Corner, ...]]:
        return {}

    def clean_patches(self, method: TissueMethod, margin_px: float) -> tuple[Corner, ...]:
        """Returns the patches whose margin is unmarked too."""
        if margin_px and (method, margin_px) not in self._chosen:
            self._chosen[method, margin_px] = with_clean_margin(
                self.patches(method), self.slide.truth.touched(), margin_px
            )
        return self._chosen[method, margin_px] if margin_px else self.patches(method)

    def annotated_patches(self, method: TissueMethod) -> tuple[Corner, ...]:
        if (method, None) not in self._chosen:
            tissue = self.tissue_by_method(self.tissue_masks())[method]
            self._chosen[method, None] = tuple(annotated_patches(tissue, self.slide))
        return self._chosen[method, None]

    def region(self, name: str) -> np.ndarray:
        with np.load(self.entry.path / "regions.npz") as regions:
            return regions[name]

    def tissue_by_method(self, found: TissueMasks) -> dict[TissueMethod, np.ndarray]:
        grandqc = self.slide.grandqc.tissue() if self.slide.grandqc else found.entropy
        return found.by_method() | {"given": self.slide.truth.tissue(), "grandqc": grandqc}

    def make(self, draft: Draft) -> None:
        found, truth = self.tissue_masks(), self.slide.truth
        masks, marked = self.tissue_by_method(found), truth.touched()
        if self.protocol == "paper":
            windows, ranked = scoring_windows(found.saturated_or_dark), found.entropy | found.saturated_or_dark
        else:
            windows, ranked = scoring_windows(found.robust, STANDARD_WINDOW_MIN_TISSUE), found.robust
        draft.facts["windows"] = windows
        for method, tissue in masks.items():
            draft.facts[method] = pool_patches(tissue, marked)
        covered = covered_by(windows, marked.shape) & truth.reviewed()
        np.savez_compressed(
            draft.path / "regions.npz",
            entropy=covered & ranked & found.entropy & ~found.teal,
            saturation=covered & ranked & found.saturated_or_dark,
            annotator=covered & masks["given"],
            ranked=covered & ranked,
            clear=covered & found.clear,
        )
