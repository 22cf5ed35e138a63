"""Writes a tiled, pyramidal TIFF, which OpenSlide opens."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cleanslide.protocol import MPP

BAND_PX = 512
_TILE_PX = 256


def write_pyramid(
    path: Path, bands: Iterable[np.ndarray], size_px: tuple[int, int], description: str, mpp: float = MPP, **codec: Any
) -> None:
    """`bands` are the slide's rows, 512 at a time, so that only the smaller levels are ever whole in memory."""
    import tifffile

    width, height = size_px
    smaller: dict[int, list[np.ndarray]] = {4: [], 16: []}

    def tiles() -> Iterator[np.ndarray]:
        for band in bands:
            for downsample, parts in smaller.items():
                size = max(1, round(width / downsample)), max(1, round(len(band) / downsample))
                parts.append(cv2.resize(band, size, interpolation=cv2.INTER_AREA))
            for top in range(0, len(band), _TILE_PX):
                yield from (band[top : top + _TILE_PX, left : left + _TILE_PX] for left in range(0, width, _TILE_PX))

    def options(downsample: int) -> dict[str, Any]:
        return codec | {
            "tile": (_TILE_PX, _TILE_PX),
            "resolution": (1e4 / (mpp * downsample),) * 2,
            "resolutionunit": "CENTIMETER",
            "subfiletype": int(downsample > 1),
            "description": description,
            "metadata": None,
        }

    with tifffile.TiffWriter(path, bigtiff=width * height > 10**9) as tiff:
        tiff.write(tiles(), shape=(height, width, 3), dtype=np.uint8, buffersize=32 << 20, **options(1))
        for downsample, parts in smaller.items():
            tiff.write(np.concatenate(parts), **options(downsample))
