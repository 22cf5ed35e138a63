"""What a detector is given for a window or a patch: its pixels, or its encoders' features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cleanslide.artifact.pools.boxes import corner_of, tile_ids, tiles_of
from cleanslide.cache.store import Cache
from cleanslide.data.constants import WINDOW_PX
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.splits import group_by
from cleanslide.data.slides.reader import Corner
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import SHARD_PIXELS, FeatureRequest, FeatureStore, read_features
from cleanslide.runtime.manifest import Use
from cleanslide.runtime.process import Arrays, Settings
from cleanslide.runtime.worker.pool import PIXELS

Place = tuple[LabelledSlide, Corner]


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
            self._stores[key] = FeatureStore.of(self._detector, encoder, tiles, self._cache)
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
