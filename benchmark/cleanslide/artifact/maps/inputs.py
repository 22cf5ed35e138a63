"""Gives a detector its windows, patches and tiles, as pixels at its own scale or as its encoders' features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cleanslide.artifact.pools.layout import corner_of, tile_ids, tiles_of
from cleanslide.cache.store import Cache
from cleanslide.data.constants import WINDOW_PX
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.splits import group_by
from cleanslide.data.slides.frame import Frame
from cleanslide.data.slides.reader import Corner
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import SHARD_PIXELS, FeatureRequest, FeatureStore, read_features
from cleanslide.runtime.manifest import Use
from cleanslide.runtime.process import Arrays, Settings
from cleanslide.runtime.worker.pool import PIXELS

Place = tuple[LabelledSlide, Corner]
_MESSAGE_BYTES = 200_000_000


@dataclass(frozen=True)
class Tiles:
    """A slide's tiles of one size, as the feature cache sees them."""

    stage: ClassVar[str] = "Encoding tiles"
    sets_per_task: ClassVar[int] = 4
    mixed: ClassVar[bool] = False
    slide: LabelledSlide
    side_px: int
    frame: Frame

    @property
    def groups_per_shard(self) -> int:
        return max(1, SHARD_PIXELS // max(WINDOW_PX, self.frame.scaled_window_px) ** 2)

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
        return self.frame.square(self.slide.pixels, corner_of(image_id), self.side_px)


class Inputs:
    def __init__(self, detector: Detector, use: Use, cache: Cache) -> None:
        self._detector, self._cache = detector, cache
        self.frame, self._margin_px = detector.frame, int(detector.frame.margin_px)
        # The side of each encoder's tiles, at the protocol's scale.
        self.encoders = {name: int(tile * self.frame.step) for name, tile in detector.encoders_for(use).items()}
        self._stores: dict[tuple[str, str], FeatureStore] = {}

    def at_once(self, wanted: int) -> int:
        """Returns how many windows to send together. At a fine scale, one takes up to 450 MB."""
        side = self.frame.scaled_window_px + 2 * self.frame.scaled_margin_px
        return wanted if self.encoders else max(1, min(wanted, _MESSAGE_BYTES // (3 * side**2)))

    def store(self, encoder: str, slide: LabelledSlide) -> FeatureStore:
        if (key := (encoder, slide.pixels.key)) not in self._stores:
            tiles = Tiles(slide, self._detector.encoders[encoder].tile, self.frame)
            base = self.store(encoder, slide.control) if slide.control else None
            self._stores[key] = FeatureStore.of(self._detector, encoder, tiles, self._cache, base)
        return self._stores[key]

    def requests(self, boxes: Iterable[tuple[LabelledSlide, Sequence[Corner]]]) -> list[FeatureRequest]:
        """Returns the features that are needed for each slide's windows or patches."""
        return [
            (self.store(name, slide), np.unique(tile_ids(corners, tile_px, self._margin_px)))
            for slide, corners in boxes
            for name, tile_px in self.encoders.items()
            if corners
        ]

    def windows(self, places: Sequence[Place]) -> Arrays:
        if not self.encoders:
            return {PIXELS: np.stack([self.frame.window(slide.pixels, corner) for slide, corner in places])}
        arrays = {}
        for name, tile_px in self.encoders.items():
            tiles = [(slide, tile) for slide, corner in places for tile in tiles_of(corner, tile_px, self._margin_px)]
            flat, across = self.tiles(name, tiles), (WINDOW_PX + 2 * self._margin_px) // tile_px
            arrays[name] = flat.reshape(len(places), across, across, *flat.shape[1:])
        return arrays

    def tiles(self, which: str | int, places: Sequence[Place]) -> np.ndarray:
        """Returns an encoder's features if given its name, or pixels if given a tile's size."""
        if isinstance(which, int):
            return np.stack([self.frame.square(slide.pixels, corner, which) for slide, corner in places])
        ids = tile_ids([corner for _, corner in places], WINDOW_PX).tolist()
        return read_features([(self.store(which, slide), tile) for (slide, _), tile in zip(places, ids, strict=True)])
