"""Writes a real slide's control, and its copies with injected artifacts.

All are compressed alike, as JPEG with full colour resolution. Its blocks are the cells, so a cell in which no pixel was
changed is exactly the control's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.data import injector
from cleanslide.data.constants import CELL_PX
from cleanslide.data.datasets.card import Injector
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.phantom.marks import CELL_UM, Marks, under
from cleanslide.data.phantom.scanner import JPEG_QUALITY, TILE_PX, write_pyramid
from cleanslide.data.slides.slide import INJECTED_MARK
from cleanslide.data.slides.tiff_tiles import tiled_level
from cleanslide.data.tissue import Overview

VERSION = 1  # Part of the digest of a data set that a card injects. Raise it with any change to what is drawn.
CONTROL = "control"
_BYTES_A_PIXEL = 0.7


@dataclass(frozen=True)
class InjectionRecipe:
    slide: LabelledSlide
    settings: Injector

    @property
    def copies(self) -> dict[str, Sequence[float]]:
        """The strengths in each copy, by the ending of its name."""
        strengths = self.settings.choices[1]
        return {"mixed": strengths} if self.settings.mixed else {f"strength-{each:g}": [each] for each in strengths}

    @property
    def name(self) -> str:
        return self.slide.name

    @property
    def width_px(self) -> int:
        return CELL_PX * ((span := self._cells[1]).stop - span.start)

    @property
    def height_px(self) -> int:
        return CELL_PX * ((span := self._cells[0]).stop - span.start)

    @property
    def _cells(self) -> tuple[slice, slice]:
        return self.slide.pixels.slide.scanned_cells

    @property
    def memory_mb(self) -> float:
        return 700 + self.width_px * self.height_px * 0.6e-6

    @property
    def disk_bytes(self) -> int:
        return round(self.width_px * self.height_px * (1 + len(self.copies)) * _BYTES_A_PIXEL)

    @property
    def identity(self) -> str:
        """The same on every machine, which the copies' bytes are not."""
        slide, settings = self.slide, (self.settings.seed, self.settings.mixed, *self.settings.choices)
        return digest(VERSION, slide.identity, slide.pixels.slide.mpp, slide.truth.content[0], settings)

    def entry(self, cache: Cache) -> Entry:
        return cache.entry("injected", self.name, self.identity, self.slide.pixels.key, self.slide.truth.entry.key)

    def rows(self) -> dict[str, dict[str, str]]:
        """Returns the lines of a slide list for what `write` makes, by the ending of each slide's name."""
        rows, unmarked = {}, not self.slide.truth.touched()[self._cells].any()
        for ending, strengths in {CONTROL: [0.0], **self.copies}.items():
            name = f"{self.name}-{ending}"
            rows[ending] = {
                "slide": f"slides/{name}.tiff",
                "annotation": "clean" if ending == CONTROL and unmarked else f"masks/{name}.png",
                "case": self.slide.case,
                "source": self.slide.identity,
                "strength": " ".join(f"{each:g}" for each in strengths),
                "strength_map": "" if ending == CONTROL else f"strengths/{name}.png",
            }
        return rows

    def write(self, folder: Path, always: bool = True) -> list[injector.Spot]:
        """Returns a copy's artifacts. If there is no room for any, it writes nothing unless `always` is set."""
        overview, marked = Overview(self.slide.pixels), self.slide.truth.touched()[self._cells]
        tissue, seed = (
            overview.on_cells(overview.robust())[self._cells],
            seed_from(self.settings.seed, self.slide.identity),
        )
        spots = injector.place(tissue, CELL_UM, np.random.default_rng(seed), *self.settings.choices, marked)
        if not (spots or always):
            return []
        for name in ("slides", "masks", "strengths"):
            (folder / name).mkdir(exist_ok=True)
        (_, control), *copies = self.rows().items()
        if marked.any():
            Marks.ignoring(marked).save(folder / control["annotation"])
        quarter = np.empty((self.height_px // 4, self.width_px // 4, 3), np.uint8)
        self._write(
            folder / control["slide"], (_compressed(self._tile(*at), at, quarter) for at in self._corners()), quarter
        )
        for ending, row in copies:
            own = spots if self.settings.mixed else [replace(spot, strength=self.copies[ending][0]) for spot in spots]
            marks, small = Marks.ignoring(marked), quarter.copy()
            self._write(
                folder / row["slide"], self._altered(own, tissue, marks, folder / control["slide"], small), small
            )
            marks.save(folder / row["annotation"], folder / row["strength_map"])
        return spots

    def _corners(self) -> Iterator[tuple[int, int]]:
        return ((x, y) for y, x in product(range(0, self.height_px, TILE_PX), range(0, self.width_px, TILE_PX)))

    def _tile(self, x: int, y: int, side_px: int = TILE_PX) -> np.ndarray:
        rows, columns = self._cells
        return self.slide.pixels.square((x + columns.start * CELL_PX, y + rows.start * CELL_PX), side_px)

    def _altered(
        self, spots: Sequence[injector.Spot], tissue: np.ndarray, marks: Marks, control: Path, quarter: np.ndarray
    ) -> Iterator[bytes]:
        """Yields a copy's tiles. Those that no artifact reaches are the control's, as they are stored."""
        level, drawn = tiled_level(control, (self.width_px, self.height_px)), dict[injector.Spot, np.ndarray]()
        assert level
        for x, y in self._corners():
            if not x:
                drawn = self._in_row(y, spots, drawn, tissue, marks)
            tile = None
            for spot, pixels in drawn.items():
                top, left = (span.start for span in under(spot))
                if left - TILE_PX < x < left + len(pixels):
                    tile = self._tile(x, y) if tile is None else tile
                    part = pixels[max(0, y - top) : y - top + TILE_PX, max(0, x - left) : x - left + TILE_PX]
                    tile[max(0, top - y) :, max(0, left - x) :][: part.shape[0], : part.shape[1]] = part
            yield level.stored(y // TILE_PX, x // TILE_PX) if tile is None else _compressed(tile, (x, y), quarter)

    def _in_row(
        self,
        y: int,
        spots: Sequence[injector.Spot],
        drawn: Mapping[injector.Spot, np.ndarray],
        tissue: np.ndarray,
        marks: Marks,
    ) -> dict[injector.Spot, np.ndarray]:
        """Returns the pixels of each spot that reaches into a row of tiles, and draws those that are new."""
        found = {}
        for spot in spots:
            rows, columns = under(spot)
            if spot in drawn and y < rows.stop:
                found[spot] = drawn[spot]
            elif y <= rows.start < y + TILE_PX:
                found[spot] = marks.draw(spot, self._tile(columns.start, rows.start, spot.side * CELL_PX), tissue)
        return found

    def _write(self, path: Path, tiles: Iterator[bytes], quarter: np.ndarray) -> None:
        """`tiles` fills `quarter` as it is read."""
        smaller = (_reduced(quarter, by) for by in (1, 4))
        # The digest of its name keeps a copy with no artifact from being the same file as its control.
        codec: dict[str, Any] = {"subsampling": (1, 1), "software": f"cleanslide {digest(path.name)[:8]}"}
        write_pyramid(path, tiles, (self.width_px, self.height_px), smaller, INJECTED_MARK, **codec)


def _reduced(pixels: np.ndarray, by: int) -> np.ndarray:
    return pixels if by == 1 else cv2.resize(pixels, None, fx=1 / by, fy=1 / by, interpolation=cv2.INTER_AREA)


def _compressed(tile: np.ndarray, corner: tuple[int, int], quarter: np.ndarray) -> bytes:
    """Also puts the tile in `quarter`, the slide at a quarter of its size."""
    place = quarter[corner[1] // 4 :, corner[0] // 4 :][: TILE_PX // 4, : TILE_PX // 4]
    place[:] = _reduced(tile, 4)[: place.shape[0], : place.shape[1]]
    return simplejpeg.encode_jpeg(tile, JPEG_QUALITY, colorsubsampling="444", fastdct=False)
