"""Scores slides' windows with a detector, and stitches each slide's map."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache as once

import numpy as np

from cleanslide.cache.digests import code_digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.detection import calls
from cleanslide.detection.ahead import ahead
from cleanslide.detection.cost import combined, cost_of, share_of
from cleanslide.detection.fitting import Fit
from cleanslide.detection.inputs import Inputs
from cleanslide.detection.order import batches, shuffled
from cleanslide.detection.process import Settings
from cleanslide.pools.boxes import cells_of
from cleanslide.pools.layout import Layout
from cleanslide.protocol import WINDOW_CELLS
from cleanslide.slides.reader import Corner

MAP_FILE = "map.npy"
_BATCHES_AHEAD = 4
_GROUP_SLIDES = 8  # Slides whose windows are shuffled together. A killed run loses one group at most.


def map_entry(fit: Fit, layout: Layout, cache: Cache) -> Entry:
    slide = layout.slide
    code = code_digest("maps/scoring.py")
    return cache.entry("maps", code, fit.entry.key, slide.identity, slide.pixels.key, layout.windows)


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


def score_slides(
    fit: Fit, layouts: Sequence[Layout], settings: Settings, cache: Cache, apart: bool = False
) -> Iterator[float]:
    """Makes the maps that are missing, and yields the share that is done. If `apart`, no batch mixes slides."""
    entries = sorted(((map_entry(fit, layout, cache), layout) for layout in layouts), key=lambda pair: pair[0].key)
    inputs = Inputs(fit.detector, "score", cache)
    total, scored = sum(len(layout.windows) for layout in layouts), 0
    with ExitStack() as running:
        started = once(lambda: running.enter_context(fit.ready(settings, cache)))
        # Locks are taken in the order of their keys, so that two runs cannot wait for each other.
        for group in batches(entries, 1 if apart else _GROUP_SLIDES):
            with ExitStack() as writing:
                drafts = [
                    (draft, layout) for entry, layout in group if (draft := writing.enter_context(entry.drafting()))
                ]
                if not drafts:
                    continue
                process, fit_costs = started()
                began = time.perf_counter()
                slides = sorted((layout for _, layout in drafts), key=lambda layout: layout.slide.identity)
                places = [(layout.slide, window) for layout in slides for window in layout.windows]
                scores: dict[str, dict[Corner, np.ndarray]] = {layout.slide.name: {} for layout in slides}
                order = shuffled(places, fit.seed, [layout.slide.identity for layout in slides])
                parts = [*batches(order, settings.batch_size)]
                read = writing.enter_context(closing(ahead(inputs.windows, parts, _BATCHES_AHEAD)))
                for batch, windows in zip(parts, read, strict=True):
                    seeds = [window_seed(fit.seed, slide.identity, corner) for slide, corner in batch]
                    for (slide, corner), window in zip(batch, calls.score(process, windows, seeds), strict=True):
                        scores[slide.name][corner] = window
                    scored += len(batch)
                    yield scored / total
                cost = share_of(cost_of(process, "score", time.perf_counter() - began), len(drafts))
                for draft, layout in drafts:
                    slide = layout.slide
                    np.save(draft.path / MAP_FILE, stitch(scores.pop(slide.name), slide.pixels.slide.grid))
                    encoding = [inputs.store(name, slide).cost() for name in fit.detector.encoders]
                    draft.facts["cost"] = combined([*encoding, share_of(combined(fit_costs), len(layouts)), cost])
