"""Reads a slide's pixels at the protocol's scale."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import openslide
from PIL import Image

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft, Entry, HashedFiles, Stamps
from cleanslide.data.slides import deep_zoom
from cleanslide.data.slides.slide import Box, Slide, flatten, open_image, strips
from cleanslide.data.slides.tiff_tiles import VENDORS, TiledLevel, tiled_level
from cleanslide.errors import BadInput
from cleanslide.userfiles import as_bad_input

Corner = tuple[int, int]  # x and y of a square's top left pixel, at the protocol's scale.

# Resampling runs on this fixed grid, so a pixel has one value whichever window, patch or tile asks for it.
_BLOCK_PX = 512
_CHUNK_PX = 2048


@dataclass(frozen=True)
class Pixels:
    slide: Slide
    key: str  # Changes with the slide's content, its scale, and the version of this reader.
    decoded: Entry  # A plain image cannot be read in parts, so it is decoded once into the cache.
    source: HashedFiles

    @classmethod
    def of(cls, slide: Slide, cache: Cache) -> "Pixels":
        with as_bad_input(slide.path):
            source = cache.hashed(*slide.files())
        decoded = cache.entry("decoded", source.digest)
        return cls(slide, digest(decoded.key, slide.mpp, slide.level, slide.size_px), decoded, source)

    @property
    def identity(self) -> str:
        """A digest of the slide that is the same on every machine."""
        zipped = self.slide.vendor == deep_zoom.VENDOR
        return zipped_tiles_digest(self.slide.path, self.source.cache) if zipped else self.source.digest

    def square(self, corner: Corner, side_px: int) -> np.ndarray:
        """Returns uint8 (side, side, 3). Anything beyond the slide's edge is white."""
        return self.rectangle(corner, side_px, side_px)

    def rectangle(self, corner: Corner, width_px: int, height_px: int) -> np.ndarray:
        x, y = corner
        width, height = self.slide.size_px
        out = np.full((height_px, width_px, 3), 255, np.uint8)
        for top in range(max(0, y - y % _BLOCK_PX), min(y + height_px, height), _BLOCK_PX):
            for left in range(max(0, x - x % _BLOCK_PX), min(x + width_px, width), _BLOCK_PX):
                row, column = max(y, top), max(x, left)
                part = _block(self, left, top)[row - top : y + height_px - top, column - left : x + width_px - left]
                out[row - y : row - y + part.shape[0], column - x : column - x + part.shape[1]] = part
        return out

    def scaled(self, box: Sequence[float], size_px: tuple[int, int]) -> np.ndarray:
        """Brings a box (left, top, width, height) to any size, from the coarsest level that is fine enough.

        It reads a part at a time, so memory does not grow with the box. Anything beyond the slide's edge is white.
        """
        slide, out = self.slide, np.full((size_px[1], size_px[0], 3), 255, np.uint8)
        level = slide.level_for(box[2] / size_px[0] * slide.mpp * slide.levels[0][0] / slide.size_px[0])

        def parts(axis: int) -> Iterator[tuple[slice, float, float]]:
            """Yields runs of new pixels that lie on the slide, each with its start and end in the level."""
            length = slide.levels[level][axis]
            start, step = (side * length / slide.size_px[axis] for side in (box[axis], box[axis + 2] / size_px[axis]))
            first, end = math.ceil(-start / step - 1e-6), min(size_px[axis], math.floor((length - start) / step + 1e-6))
            for at in range(max(0, first), end, most := max(1, int(_CHUNK_PX / max(1, step)))):
                yield (
                    slice(at, stop := min(at + most, end)),
                    max(0, start + at * step),
                    min(length, start + stop * step),
                )

        for (rows, y0, y1), (columns, x0, x1) in product(parts(1), parts(0)):
            size = columns.stop - columns.start, rows.stop - rows.start
            out[rows, columns] = self._resized(level, (x0, y0, x1, y1), size)
        return out

    def as_scanned(self, corner: Corner, side_px: int) -> np.ndarray:
        """Returns a square of level 0, which must lie within the slide."""
        return self._read(0, *corner, corner[0] + side_px, corner[1] + side_px)

    def overview(self, size_px: tuple[int, int], frame: Box | None = None) -> np.ndarray:
        """Averages the slide, or a frame of it, down to a size. Memory does not grow with the slide."""
        whole = self.slide.levels[0]
        frame = frame or (0, 0, *whole)
        enough = (
            i for i, (width, _) in enumerate(self.slide.levels) if width * 1.02 * frame[2] / whole[0] >= size_px[0]
        )
        level = max(enough, default=0)
        scales = np.tile(np.divide(self.slide.levels[level], whole), 2)
        x, y, width, height = np.maximum(np.round(frame * scales), (0, 0, 1, 1)).astype(int).tolist()
        factor = max(1, width // size_px[0])
        step = factor * max(1, _CHUNK_PX // factor)
        reduced = np.empty((math.ceil(height / factor), math.ceil(width / factor), 3), np.uint8)
        for top in range(0, height, step):
            for left in range(0, width, step):
                chunk = self._read(level, x + left, y + top, x + min(left + step, width), y + min(top + step, height))
                place = np.s_[top // factor : (top + step) // factor, left // factor : (left + step) // factor]
                reduced[place] = Image.fromarray(chunk).reduce(factor) if factor > 1 else chunk
        return cv2.resize(reduced, size_px, interpolation=cv2.INTER_AREA)

    def _resampled(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        level = self.slide.level
        (width, height), (out_width, out_height) = self.slide.levels[level], self.slide.size_px
        if (width, height) == (out_width, out_height):
            return self._read(level, left, top, right, bottom)
        box = (
            left * width / out_width,
            top * height / out_height,
            right * width / out_width,
            bottom * height / out_height,
        )
        return self._resized(level, box, (right - left, bottom - top))

    def _resized(self, level: int, box: tuple[float, float, float, float], size_px: tuple[int, int]) -> np.ndarray:
        """`box` is the left, top, right and bottom in the level."""
        from cleanslide.data.slides.resampling import BILINEAR, LANCZOS, resized  # Numba takes a second to start.

        (x0, y0, x1, y1), (width, height) = box, self.slide.levels[level]
        step = (x1 - x0) / size_px[0]
        # Lanczos keeps sharpness even where the two grids slide past each other; a bilinear kernel would lay a
        # lattice of slight blur over the slide. Coarse scans are enlarged bilinearly, as in the paper.
        kernel, margin = BILINEAR if step * 1.1 < 1 else LANCZOS, math.ceil(3 * max(1, step) - 1e-9) + 1
        x, y = max(0, int(x0) - margin), max(0, int(y0) - margin)
        source = self._read(level, x, y, min(width, int(x1) + margin), min(height, int(y1) + margin))
        return resized(source, size_px, kernel, (x0 - x, y0 - y, x1 - x, y1 - y))

    def _read(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        with self.source.reading() as stamps:
            if self.slide.vendor is None:
                # The file is mapped anew each time, so that the pages read do not pile up in this process.
                pixels = np.load(self.decoded.ensure(self._decode).path / "pixels.npy", mmap_mode="r")
                return np.array(pixels[top:bottom, left:right])
            downsample, size = self.slide.downsamples[level], (right - left, bottom - top)
            if self.slide.vendor == deep_zoom.VENDOR:
                with deep_zoom.reading(self.slide.path):
                    return deep_zoom.levels_of(self.slide.path)[level].read(left, top, *size)
            x, y = (round(side * downsample) for side in (left, top))
            if self.slide.vendor in VENDORS:
                with suppress(ValueError):  # OpenSlide fills in a missing tile, and explains a broken one.
                    if tiles := _tiles(self.slide.path, stamps, self.slide.levels[level]):
                        return tiles.read(x / downsample, y / downsample, *size)
            try:
                handle, background = _open(self.slide.path, stamps)
                return np.asarray(flatten(handle.read_region((x, y), level, size), background))
            except openslide.OpenSlideError as error:
                _open.cache_clear()  # After one failed read, a handle fails every time.
                raise BadInput(f"{self.slide.path}: cannot read level {level} near x={x}, y={y}: {error}.") from None

    def _decode(self, draft: Draft) -> None:
        with (draft.path / "pixels.npy").open("wb") as file:
            width, height = self.slide.levels[0]
            header = {"descr": "|u1", "fortran_order": False, "shape": (height, width, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            with self.source.reading(), open_image(self.slide.path, "an image") as image:
                file.writelines(flatten(strip, "white").tobytes() for _, strip in strips(image))


def zipped_tiles_digest(path: Path, cache: Cache) -> str:
    return cache.remembered([path], "tiles", lambda: deep_zoom.tiles_digest(path))


@lru_cache(maxsize=48)
def _block(pixels: Pixels, left: int, top: int) -> np.ndarray:
    width, height = pixels.slide.size_px
    return pixels._resampled(left, top, min(left + _BLOCK_PX, width), min(top + _BLOCK_PX, height))


@lru_cache(maxsize=32)
def _tiles(path: Path, stamps: Stamps, size_px: tuple[int, int]) -> TiledLevel | None:
    with suppress(Exception):  # OpenSlide opened the file, so what tifffile cannot follow is left to it.
        return tiled_level(path, size_px)
    return None


@lru_cache(maxsize=32)
def _open(path: Path, stamps: Stamps) -> tuple[openslide.OpenSlide, str]:
    """`stamps` is part of the key, so that a handle is not reused after its file has changed."""
    handle = openslide.OpenSlide(path)
    handle.set_cache(_tile_cache())
    return handle, "#" + handle.properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")


@cache
def _tile_cache() -> openslide.OpenSlideCache:
    """Returns one cache for all handles. By default each open slide would have its own."""
    return openslide.OpenSlideCache(64 << 20)


def close_slides() -> None:
    """Closes all handles, because a deleted file takes up disk space for as long as it is open."""
    _open.cache_clear()
