"""Puts an artifact detector through the contract, on the specimen."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache as once

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.inputs import Inputs
from cleanslide.detection.process import Process, Settings
from cleanslide.maps.scoring import on_cells, window_seed
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.runs.options import Workshop
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner
from cleanslide.submissions.exercise import SEED, Differs, Exercise, NotApplicable, auroc_of, same
from cleanslide.submissions.specimen import specimen


class ArtifactExercise(Exercise):
    advice = "ink above tissue"

    def __init__(self, detector: Detector, shop: Workshop, settings: Settings, scratch: Cache) -> None:
        super().__init__(detector, settings, scratch)
        self._specimen, self._inputs = specimen(shop.context), Inputs(detector, "score", scratch)

    def _fit_for(self, abilities: calls.Abilities) -> Fit:
        return Fit.of(self._detector, abilities, self._specimen.pool if abilities.fits else None, SEED, self._scratch)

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
                    same(np.stack(self._inputs.store(name, slide).read(corners)), alone, f"encode_{name}'s outputs")
        return ""

    def sense(self) -> str:
        if (auroc := auroc_of(self._scores[self._specimen.clean], self._scores[self._specimen.ink])) <= 0.5:
            raise Differs(f"ink does not score above clean tissue: AUROC {auroc:.2f}")
        return f"AUROC {auroc:.2f} on a synthetic slide"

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

    def _score(self, process: Process, alone: bool = False) -> np.ndarray:
        windows, scores = self._specimen.windows, []
        for places in ([place] for place in reversed(windows)) if alone else [windows]:
            seeds = [window_seed(SEED, slide.identity, corner) for slide, corner in places]
            scores += [on_cells(window) for window in calls.score(process, self._inputs.windows(places), seeds)]
        return np.stack(scores[::-1] if alone else scores)
