"""Decodes a TIFF slide's JPEG tiles straight to RGB. OpenSlide paints them through Cairo, which is slower."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg

from cleanslide.data.slides.tile_grid import TileGrid

VENDORS = ("aperio", "generic-tiff")  # Their levels are plain grids of tiles, with no overlap or offset.
_JPEG, _RGB, _YCBCR = 7, 2, 6
_MAX_TILE_PIXELS = 512 * 512
_START = b"\xff\xd8"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # The next byte says whether the data are YCbCr.


@dataclass(frozen=True, eq=False)
class TiledLevel(TileGrid):
    path: Path
    spans: np.ndarray  # Each tile's offset and length in the file, by row and column.
    header: bytes  # What the file keeps once, and each tile needs to be a whole JPEG.

    def stored(self, row: int, column: int) -> bytes:
        offset, length = self.spans[row, column].tolist()
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(length)

    def decode(self, row: int, column: int) -> np.ndarray:
        if not (data := self.stored(row, column)).startswith(_START):
            raise ValueError("no tile")
        jpeg = self.header + data[len(_START) :]
        rows, columns, colours, _ = simplejpeg.decode_jpeg_header(jpeg)
        # A tile's own marker overrules ours here, though not in OpenSlide.
        if (columns, rows) != self.tile_px or colours != ("YCbCr" if self.header[len(_START + _ADOBE)] else "RGB"):
            raise ValueError("not the tile that the file declares")
        return simplejpeg.decode_jpeg(jpeg, strict=True)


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
            size_px,
            (page.tilewidth, page.tilelength),
            path,
            np.array([page.dataoffsets, page.databytecounts], np.int64).T.reshape(down, across, 2),
            _START + _ADOBE + bytes([page.photometric == _YCBCR]) + (page.jpegtables or b"")[2:-2],
        )
