"""What a detector is handed for a window or patch: its pixels, or its encoders' outputs."""

from collections.abc import Sequence

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection.detector import Detector
from cleanslide.detection.manifest import Use
from cleanslide.detection.process import Arrays
from cleanslide.detection.tiles import TileStore, stacked
from cleanslide.detection.worker.pool import PIXELS
from cleanslide.pools.boxes import tiles_of
from cleanslide.protocol import WINDOW_PX
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner

Place = tuple[LabelledSlide, Corner]


class Inputs:
    def __init__(self, detector: Detector, use: Use, cache: Cache) -> None:
        self._detector, self._cache = detector, cache
        self.encoders = detector.encoders_for(use)
        self._stores: dict[tuple[str, str], TileStore] = {}

    def store(self, encoder: str, slide: LabelledSlide) -> TileStore:
        if (encoder, slide.name) not in self._stores:
            self._stores[encoder, slide.name] = TileStore.of(self._detector, encoder, slide, self._cache)
        return self._stores[encoder, slide.name]

    def windows(self, places: Sequence[Place]) -> Arrays:
        if not self.encoders:
            return {PIXELS: self.tiles(WINDOW_PX, places)}
        arrays = {}
        for name, tile_px in self.encoders.items():
            flat = self.tiles(name, [(slide, tile) for slide, corner in places for tile in tiles_of(corner, tile_px)])
            arrays[name] = flat.reshape(len(places), WINDOW_PX // tile_px, WINDOW_PX // tile_px, *flat.shape[1:])
        return arrays

    def tiles(self, which: str | int, places: Sequence[Place]) -> np.ndarray:
        """An encoder's outputs, by its name; or pixels, by the tile's size."""
        if isinstance(which, int):
            return np.stack([slide.pixels.square(corner, which) for slide, corner in places])
        slides = {slide.name: slide for slide, _ in places}
        outputs = {
            name: iter(self.store(which, slide).read([corner for owner, corner in places if owner.name == name]))
            for name, slide in slides.items()
        }
        return stacked([next(outputs[slide.name]) for slide, _ in places], which)
