"""Puts a detector through the contract on the specimen. Each public method is one property that it must have."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache as once

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.inputs import Inputs
from cleanslide.detection.process import Process, Settings
from cleanslide.errors import DetectorFailed
from cleanslide.maps.scoring import on_cells, window_seed
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner
from cleanslide.submissions.specimen import Specimen

_SEED = 42
_TOLERANCE = 1e-3  # Room for a GPU's kernels, which round differently from call to call.
_Start = Callable[[], AbstractContextManager[Process]]


class Differs(DetectorFailed):
    pass


class NotApplicable(Exception):
    pass


class Exercise:
    def __init__(self, detector: Detector, specimen: Specimen, settings: Settings, scratch: Cache) -> None:
        self._detector, self._specimen, self._settings, self._scratch = detector, specimen, settings, scratch
        self._fresh: _Start | None = None  # A way to a new process that is known to repeat the first one.
        self._inputs = Inputs(detector, "score", scratch)
        self._model = scratch.root / "model"

    def imports(self) -> str:
        abilities = calls.probe(self._detector, self._settings)
        self._fit = Fit.of(
            self._detector, abilities, self._specimen.pool if abilities.fits else None, _SEED, self._scratch
        )
        return "it fits and saves" if abilities.saves else "it fits" if abilities.fits else "it has no fit"

    def runs(self) -> str:
        self._encode()
        with self._fitted(save=self._fit.abilities.saves) as process:
            self._scores = self._score(process, range(len(self._specimen.windows)))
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
            alone = [self._score(process, [index]) for index in reversed(range(len(self._scores)))]
        return _same(self._scores, np.concatenate(alone[::-1]))

    def encoders(self) -> str:
        if not self._detector.encoders:
            raise NotApplicable("it has none")
        with calls.constructed(self._detector, self._settings) as process:
            for name, encoder in self._detector.encoders.items():
                slide, corners = next(self._wanted(name), (None, []))
                if slide:
                    corners = corners[:: max(1, len(corners) // 4)]
                    tiles = [slide.pixels.square(corner, encoder.tile)[None] for corner in corners]
                    alone = np.concatenate([calls.encode(process, name, tile) for tile in tiles])
                    _same(np.stack(self._inputs.store(name, slide).read(corners)), alone, f"encode_{name}'s outputs")
        return ""

    def ink_above_tissue(self) -> str:
        ink, clean = self._scores[self._specimen.ink], np.sort(self._scores[self._specimen.clean])
        auroc = np.mean([np.searchsorted(clean, ink, side) for side in ("left", "right")]) / len(clean)
        if auroc <= 0.5:
            raise Differs(f"ink does not score above clean tissue: AUROC {auroc:.2f}")
        return f"AUROC {auroc:.2f} on a synthetic slide"

    def _repeats(self, start: _Start) -> str:
        with start() as process:
            detail = _same(self._scores, self._score(process, range(len(self._scores))))
        self._fresh = start
        return detail

    def _wanted(self, encoder: str) -> Iterator[tuple[LabelledSlide, list[Corner]]]:
        tile_px, windows = self._detector.encoders[encoder].tile, self._specimen.windows
        if encoder in self._detector.encoders_for("score"):
            yield windows[0][0], distinct_tiles([corner for _, corner in windows], tile_px)
        if self._fit.pool and encoder in self._detector.encoders_for("fit"):
            yield from ((share.slide, distinct_tiles(share.patches, tile_px)) for share in self._fit.pool.shares)

    def _encode(self) -> None:
        with ExitStack() as running:
            process = once(lambda: running.enter_context(calls.constructed(self._detector, self._settings)))
            for name in self._detector.encoders:
                for slide, corners in self._wanted(name):
                    list(self._inputs.store(name, slide).fill(corners, process))

    @contextmanager
    def _fitted(self, save: bool) -> Iterator[Process]:
        if not self._fit.abilities.fits:
            with calls.constructed(self._detector, self._settings) as process:
                yield process
        else:
            with self._fit.fitted(self._settings, self._scratch, self._model if save else None) as (process, _):
                yield process

    def _score(self, process: Process, indices: Sequence[int]) -> np.ndarray:
        places = [self._specimen.windows[index] for index in indices]
        seeds = [window_seed(_SEED, slide.identity, corner) for slide, corner in places]
        return np.stack([on_cells(window) for window in calls.score(process, self._inputs.windows(places), seeds)])


def _same(first: np.ndarray, second: np.ndarray, what: str = "scores") -> str:
    if first.shape != second.shape:
        raise Differs(f"{what} have the shapes {first.shape[1:]} and {second.shape[1:]}")
    first, second = first.astype(float), second.astype(float)
    # Not of the range, which a few inked cells can stretch until any noise on the others passes.
    low, middle, high = np.percentile(first, [10, 50, 90])
    gaps, allowed = np.abs(first - second), _TOLERANCE * (high - low + np.abs(first - middle)) + 1e-6 * np.abs(first)
    if (gaps > allowed).any():
        raise Differs(f"{what} differ by up to {gaps.max():.3g}, where most span {high - low:.3g}")
    return f"within {gaps.max():.1g}" if gaps.any() else ""
