"""Has a detector score a slide's windows, or the whole slide, and makes the slide's map from its answers."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache as once
from itertools import chain
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.inputs import Inputs
from cleanslide.artifact.pools.layout import Layout, cells_of, covered_by
from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import CELL_PX, WINDOW_CELLS
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.splits import group_by
from cleanslide.data.slides.grid import from_scanned_cells
from cleanslide.data.slides.reader import Corner
from cleanslide.errors import shorten_list
from cleanslide.execution.plan import FeatureSizes, TaskContext
from cleanslide.execution.tasks import ScoreTask
from cleanslide.runtime import calls
from cleanslide.runtime.batches import batches, prefetch, shuffled
from cleanslide.runtime.calls import Cost, finish_stage
from cleanslide.runtime.detector import SCORE
from cleanslide.runtime.features import FeatureRequest, content_hash
from cleanslide.runtime.fitting import Fit
from cleanslide.runtime.process import Process

MAP_FILE, TYPES_FILE = "map.npy", "types.npy"  # The artifact map, and the map of each type if there are several.
_WINDOWS_AHEAD_PIXELS = 4 * 1024**2
_GROUP_SLIDES = 8  # Slides whose windows are shuffled together. A killed run loses one group at most.
_COARSER = 1.1


def coarse_scans(mpp: float | None, slides: Iterable[LabelledSlide]) -> list[str]:
    """Returns a note on the slides that are enlarged for a detector which asks for `mpp`, if there are any."""
    sizes = {each.name: each.pixels.slide.mpp for each in slides if mpp and each.pixels.slide.mpp > _COARSER * mpp}
    if not sizes:
        return []
    found = f"these scans have up to {max(sizes.values()):.3g}, and were enlarged: {shorten_list([*sizes])}"
    return [f"The detector asks for {mpp:g} µm a pixel, but {found}."]


def save_maps(maps: Iterable[np.ndarray], count: int, folder: Path) -> None:
    """Takes each type's map in turn, so that two at most are in memory."""
    highest = next(maps := iter(maps))
    if count > 1:
        with (folder / TYPES_FILE).open("wb") as file:
            header = {"descr": highest.dtype.str, "fortran_order": False, "shape": (count, *highest.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for each in chain([highest], maps):
                each.astype(highest.dtype, copy=False).tofile(file)
                np.maximum(highest, each, out=highest)
    np.save(folder / MAP_FILE, highest)


def whole_slide_maps(process: Process, slide: LabelledSlide, seed: int) -> Iterator[np.ndarray]:
    header, step = slide.pixels.slide, process.detector.frame.step
    (top, bottom), (left, right) = ((span.start * CELL_PX, span.stop * CELL_PX) for span in header.scanned_cells)
    size = max(1, round((right - left) / step)), max(1, round((bottom - top) / step))
    image = slide.pixels.scaled((left, top, right - left, bottom - top), size)
    found = calls.score_slide(process, image, seed_from(seed, slide.original.identity))
    return (from_scanned_cells(each, header) for each in found)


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
        maps = 1 + self._types * (self._types > 1)
        return sum(4 * maps * prod(layout.slide.pixels.slide.grid) for layout in self.layouts)

    @property
    def _types(self) -> int:
        return len(self.fit.detector.manifest.classes) or 1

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
                        yield (scored := scored + count) / max(1, total)

    def _score(
        self, drafts: list[tuple[Draft, Layout]], process: Process, fit_cost: Cost, cache: Cache
    ) -> Iterator[int]:
        """Yields how many windows each step has scored."""
        began, inputs = time.perf_counter(), Inputs(self.fit.detector, "score", cache)
        drafts = sorted(drafts, key=lambda pair: pair[1].slide.identity)
        if self.fit.capabilities.whole_slide:
            yield from self._score_slides(drafts, process)
        else:
            yield from self._score_windows(drafts, process, inputs)
        costs = [fit_cost.divided(len(self.layouts)), finish_stage(process, SCORE, began).divided(len(drafts))]
        for draft, layout in drafts:
            encoding = [inputs.store(name, layout.slide).cost() for name in self.fit.detector.encoders]
            draft.facts["cost"] = Cost.total([*encoding, *costs]).model_dump()

    def _score_slides(self, drafts: list[tuple[Draft, Layout]], process: Process) -> Iterator[int]:
        """Cells under no window are left out, so that every detector is judged on the same ground."""
        for draft, layout in drafts:
            covered = covered_by([*layout.windows], layout.slide.pixels.slide.grid)
            maps = whole_slide_maps(process, layout.slide, self.fit.seed)
            save_maps((np.where(covered, each, np.nan) for each in maps), self._types, draft.path)
            yield len(layout.windows)

    def _score_windows(self, drafts: list[tuple[Draft, Layout]], process: Process, inputs: Inputs) -> Iterator[int]:
        """Takes all the slides' windows in one shuffled order."""
        seed, layouts = self.fit.seed, [layout for _, layout in drafts]
        places = [(layout.slide, window) for layout in layouts for window in layout.windows]
        scores: dict[str, dict[Corner, np.ndarray]] = {layout.slide.name: {} for layout in layouts}
        places = shuffled(places, seed, [each.slide.identity for each in layouts])
        parts = [*batches(places, inputs.at_once(process.settings.batch_size))]
        ahead = max(1, min(4, _WINDOWS_AHEAD_PIXELS // inputs.frame.scaled_window_px**2))
        scored: dict[object, np.ndarray] = {}
        with closing(prefetch(inputs.windows, parts, ahead)) as read:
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
        for draft, layout in drafts:
            own, grid = scores.pop(layout.slide.name), layout.slide.pixels.slide.grid
            maps = (stitch({corner: each[k] for corner, each in own.items()}, grid) for k in range(self._types))
            save_maps(maps, self._types, draft.path)


def map_entry(fit: Fit, layout: Layout, cache: Cache) -> Entry:
    return cache.entry("maps", fit.scoring_key, layout.slide.original.identity, layout.slide.pixels.key, layout.windows)
