"""Reads a zip of Deep Zoom tiles as a slide. The slide is the block of tiles that the zip holds at its finest level."""

import hashlib
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import simplejpeg

from cleanslide.cache.store import Stamps, stamps_of
from cleanslide.data.slides.tile_grid import TileGrid
from cleanslide.errors import BadInput

VENDOR = "deepzoom"
SUFFIXES = (".zip", ".szi")
_MAX_TILE_PX = 4096
_MAX_MEMBER_BYTES = 50_000_000


@dataclass(frozen=True, eq=False)
class DeepZoomLevel(TileGrid):
    archive: zipfile.ZipFile
    names: list[list[str]]  # By row and column.
    first: tuple[int, int]  # The column and row of the block's corner in the whole level.
    overlap_px: int  # A tile has this much more on each side that has a neighbour.

    def decode(self, row: int, column: int) -> np.ndarray:
        left, top = (self.overlap_px * (start + at > 0) for start, at in zip(self.first, (column, row), strict=True))
        width, height = np.minimum(self.tile_px, np.subtract(self.size_px, np.multiply((column, row), self.tile_px)))
        jpeg = _member(self.archive, name := self.names[row][column])
        rows, columns, *_ = simplejpeg.decode_jpeg_header(jpeg)
        if not all(0 <= spare <= self.overlap_px for spare in (columns - left - width, rows - top - height)):
            raise ValueError(f"{name} is {columns} x {rows} px, which is not what its .dzi file says")
        return simplejpeg.decode_jpeg(jpeg, strict=True)[top : top + height, left : left + width]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > _MAX_MEMBER_BYTES:
        raise ValueError(f"{name} is over {_MAX_MEMBER_BYTES // 10**6} MB")
    return archive.read(name)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise BadInput(f"{path}: cannot be read as a zip of Deep Zoom tiles: {error}.") from None


def levels_of(path: Path) -> list[DeepZoomLevel]:
    """Returns the finest level and, if the zip holds the whole image, each coarser level that is complete."""
    with reading(path):
        return _levels(path, stamps_of([path]), os.getpid())


@lru_cache(maxsize=32)
def _levels(path: Path, stamps: Stamps, process: int) -> list[DeepZoomLevel]:
    """`stamps` and `process` are in the key, so that no handle is used for a changed file or shared with a fork."""
    archive = zipfile.ZipFile(path)
    indexes = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*\.dzi$", name)]
    if len(indexes) != 1:
        raise ValueError(f"it holds {len(indexes)} .dzi files, and not one")
    image = ElementTree.fromstring(_member(archive, indexes[0]))
    size = next(image.iterfind("{*}Size"), image)
    whole = np.array([int(size.get(side, 0)) for side in ("Width", "Height")])
    tile_px, overlap_px = int(image.get("TileSize", 0)), int(image.get("Overlap", 0))
    if not (whole.min() > 0 and 0 <= overlap_px <= tile_px <= _MAX_TILE_PX and tile_px):
        raise ValueError(f"{indexes[0]} gives no usable size of the image or its tiles")
    tiles: dict[int, dict[tuple[int, int], str]] = {}
    pattern = re.compile(re.escape(indexes[0][:-4]) + r"_files/(\d+)/(\d+)_(\d+)\.jpe?g")
    for found in filter(None, map(pattern.fullmatch, archive.namelist())):
        tiles.setdefault(int(found[1]), {})[int(found[2]), int(found[3])] = found[0]
    if not tiles:
        raise ValueError("it holds no JPEG tiles")
    levels: list[DeepZoomLevel] = []
    for number in sorted(tiles, reverse=True):
        extent = np.ceil(whole * 2.0 ** (min(number, 64) - math.ceil(math.log2(whole.max())))).astype(int)
        first, end = np.min([*tiles[number]], axis=0), np.max([*tiles[number]], axis=0) + 1
        block = np.minimum(end * tile_px, extent) - first * tile_px
        complete = len(tiles[number]) == np.prod(end - first) and ((end - 1) * tile_px < extent).all()
        if not (complete or levels):
            raise ValueError(f"the tiles of level {number} are not a whole rectangle of the image")
        is_whole = complete and (block == extent).all()
        if is_whole or not levels:
            names = [[tiles[number][x, y] for x in range(first[0], end[0])] for y in range(first[1], end[1])]
            size_px, corner = tuple(block.tolist()), tuple(first.tolist())
            levels.append(DeepZoomLevel(size_px, (tile_px, tile_px), archive, names, corner, overlap_px))
        if not is_whole or extent.max() <= tile_px:
            break
    return levels


def sum_of(tiles: Iterable[bytes]) -> str:
    found = hashlib.sha256()
    for tile in tiles:
        found.update(tile)
    return found.hexdigest()


def tiles_digest(path: Path) -> str:
    """Returns the SHA-256 of the finest tiles' bytes, row by row. It does not depend on how they were zipped."""
    level = levels_of(path)[0]
    with reading(path):
        return sum_of(_member(level.archive, name) for row in level.names for name in row)
