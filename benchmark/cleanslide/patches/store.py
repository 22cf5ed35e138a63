"""Patches on disk, read one at a time, so that memory does not follow their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Entry
from cleanslide.detection.order import permutation
from cleanslide.tumor_protocol import NORMAL


@dataclass(frozen=True)
class Shelf:
    """A file of arrays of one shape. It is not mapped, since mapped pages would pile up in the reader."""

    path: Path
    dtype: str
    shape: tuple[int, ...]

    def read(self, row: int) -> np.ndarray:
        size = prod(self.shape)
        offset = row * size * np.dtype(self.dtype).itemsize
        return np.fromfile(self.path, self.dtype, size, offset=offset).reshape(self.shape)


def pixels_file(folder: Path, kind: int) -> Path:
    return folder / f"{kind}.raw"


@dataclass(frozen=True)
class Lot:
    """The patches of one class that one slide gives: the first `count` that were extracted."""

    slide: str
    identity: str  # The slide's, and the same on every machine.
    kind: int
    count: int
    size_px: int
    entry: Entry

    @property
    def key(self) -> str:
        return digest(self.entry.key, self.kind, self.count)

    @property
    def pixels(self) -> Shelf:
        return Shelf(pixels_file(self.entry.path, self.kind), "u1", (self.size_px, self.size_px, 3))


@dataclass(frozen=True)
class Shuffled:
    """Lots as a classifier meets them: in an order that its seed alone does not give away."""

    lots: Sequence[Lot]
    seed: int

    @cached_property
    def order(self) -> np.ndarray:
        """For each position, the patch's place when the lots are laid end to end."""
        return permutation(int(self._starts[-1]), self.seed, [(lot.identity, lot.kind) for lot in self.lots])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(lot.count for lot in self.lots)])

    def labels(self) -> np.ndarray:
        sides = np.array([lot.kind != NORMAL for lot in self.lots], np.uint8)
        return np.repeat(sides, np.diff(self._starts))[self.order]

    def places(self, positions: Sequence[int] | slice) -> list[tuple[Lot, int]]:
        flat = self.order[positions]
        owners = np.searchsorted(self._starts, flat, side="right") - 1
        return [(self.lots[owner], int(row)) for owner, row in zip(owners, flat - self._starts[owners], strict=True)]
