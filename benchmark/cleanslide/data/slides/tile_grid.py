"""Reads any rectangle of a level that is stored as a plain grid of tiles."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np


@dataclass(frozen=True, eq=False)
class TileGrid(ABC):
    size_px: tuple[int, int]
    tile_px: tuple[int, int]

    @abstractmethod
    def decode(self, row: int, column: int) -> np.ndarray:
        """Returns a tile as RGB, or raises ValueError."""

    def read(self, x: float, y: float, width: int, height: int) -> np.ndarray:
        """Blends pixels at a fractional corner, as OpenSlide does. Raises ValueError if it cannot be read."""
        (left, across), (top, down) = (divmod(round(side * 128), 128) for side in (x, y))
        pixels = self._whole(left, top, left + width + bool(across), top + height + bool(down))
        if across or down:
            kernels = (np.array([128 - part, part], np.float32) / 128 for part in (across, down))
            pixels = cv2.sepFilter2D(pixels, -1, *kernels, anchor=(0, 0))  # type: ignore[call-overload]
        return pixels[:height, :width]

    def _whole(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        if min(left, top) < 0 or right > self.size_px[0] or bottom > self.size_px[1]:
            raise ValueError("past the level's edge")
        (width, height), out = self.tile_px, np.empty((bottom - top, right - left, 3), np.uint8)
        for y in range(top - top % height, bottom, height):
            for x in range(left - left % width, right, width):
                tile = _tile(self, y // height, x // width)
                part = tile[max(0, top - y) : bottom - y, max(0, left - x) : right - x]
                out[max(0, y - top) :, max(0, x - left) :][: part.shape[0], : part.shape[1]] = part
        return out


@lru_cache(maxsize=256)  # Neighbouring reads share the tiles along their border.
def _tile(grid: TileGrid, row: int, column: int) -> np.ndarray:
    return grid.decode(row, column)
