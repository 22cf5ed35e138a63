"""Decodes a TIFF slide's JPEG tiles straight to RGB. OpenSlide paints them through Cairo, which is slower."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

VENDORS = ("aperio", "generic-tiff")  # Their levels are plain grids of tiles, with no overlap or offset.
_JPEG, _RGB, _YCBCR = 7, 2, 6
_MAX_TILE_PIXELS = 512 * 512
_START = b"\xff\xd8"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # The next byte says whether the data are YCbCr.


@dataclass(frozen=True, eq=False)
class TiledLevel:
    path: Path
    size_px: tuple[int, int]
    tile_px: tuple[int, int]
    spans: np.ndarray  # Each tile's offset and length in the file, by row and column.
    header: bytes  # What the file keeps once, and each tile needs to be a whole JPEG.

    def read(self, x: float, y: float, width: int, height: int) -> np.ndarray:
        """Blends pixels at a fractional corner, as OpenSlide does. Raises ValueError if OpenSlide must read it."""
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

    def decode(self, row: int, column: int) -> np.ndarray:
        offset, length = self.spans[row, column].tolist()
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            data = file.read(length)
        if not data.startswith(_START):
            raise ValueError("no tile")
        jpeg = self.header + data[len(_START) :]
        rows, columns, colours, _ = simplejpeg.decode_jpeg_header(jpeg)
        # A tile's own marker overrules ours here, though not in OpenSlide.
        if (columns, rows) != self.tile_px or colours != ("YCbCr" if self.header[len(_START + _ADOBE)] else "RGB"):
            raise ValueError("not the tile that the file declares")
        return simplejpeg.decode_jpeg(jpeg, strict=True)


_tile = lru_cache(maxsize=256)(TiledLevel.decode)  # Neighbouring reads share the tiles along their border.


def tiled_level(path: Path, size_px: tuple[int, int]) -> TiledLevel | None:
    """Returns the level of that size, if its tiles are 8-bit colour JPEG."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        pages = (page.aspage() for page in tiff.pages)
        found = [page for page in pages if page.is_tiled and page.shape == (*size_px[::-1], 3)]
        if len(found) != 1:
            return None
        (page,) = found
        if page.tilewidth * page.tilelength > _MAX_TILE_PIXELS:
            return None
        if (page.compression, page.bitspersample) != (_JPEG, 8) or page.photometric not in (_RGB, _YCBCR):
            return None
        down, across = math.ceil(size_px[1] / page.tilelength), math.ceil(size_px[0] / page.tilewidth)
        return TiledLevel(
            path,
            size_px,
            (page.tilewidth, page.tilelength),
            np.array([page.dataoffsets, page.databytecounts], np.int64).T.reshape(down, across, 2),
            _START + _ADOBE + bytes([page.photometric == _YCBCR]) + (page.jpegtables or b"")[2:-2],
        )
