"""Brings a shape to the cell grid, exactly, in time that follows its outline and its box."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.protocol import CELL_PX
from cleanslide.slides.slide import Slide

_NUDGE = 1e-7


def cells_under(area: BaseGeometry, slide: Slide) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """The shape's box on the grid; and in it, the cells centred in the shape, and those that it reaches into."""
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(area)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = points * slide.size_px / slide.levels[0] / CELL_PX
    limit = slide.grid[::-1]
    low = np.clip(np.floor(points.min(axis=0, initial=np.inf)), 0, limit).astype(int)
    high = np.clip(np.ceil(points.max(axis=0, initial=0)), low, limit).astype(int)
    joined = ring[:-1] == ring[1:]
    starts, ends = points[:-1][joined] - low, points[1:][joined] - low
    columns, rows = high - low
    inside = _centres_inside(starts, ends, rows, columns)
    return np.s_[low[1] : high[1], low[0] : high[0]], inside, inside | _crossed(starts, ends, rows, columns)


def crossings(starts: np.ndarray, ends: np.ndarray, axis: int, offset: float) -> tuple[np.ndarray, ...]:
    """For each time that an edge meets a line at a whole number plus `offset`: the edge, the line, and how far on."""
    first, last = np.sort(np.ceil([starts[:, axis] - offset, ends[:, axis] - offset]).astype(int), axis=0)
    edge = np.repeat(np.arange(len(starts)), last - first)
    line = np.arange(len(edge)) - np.repeat(np.cumsum(last - first) - last, last - first)
    return edge, line, (line + offset - starts[edge, axis]) / (ends - starts)[edge, axis]


def _centres_inside(starts: np.ndarray, ends: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Along a row of centres, each crossing of the outline turns outside to inside, or back."""
    edge, row, along = crossings(starts, ends, 1, 0.5)
    x = starts[edge, 0] + along * (ends - starts)[edge, 0]
    turns = np.zeros((rows + 1, columns + 1), bool)  # The last row and column take what lies off the grid.
    np.logical_xor.at(turns, (row.clip(-1, rows), np.ceil(x - 0.5).clip(0, columns).astype(int)), True)
    return np.logical_xor.accumulate(turns, axis=1)[:-1, :-1]


def _crossed(starts: np.ndarray, ends: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """An edge is in a new cell just after its start and each grid line. One that runs along a line is in none."""
    (edge_x, _, along_x), (edge_y, _, along_y) = (crossings(starts, ends, axis, 0) for axis in (0, 1))
    edge = np.concatenate([np.arange(len(starts)), edge_x, edge_y])
    along = np.concatenate([np.zeros(len(starts)), along_x, along_y]) + _NUDGE
    points = starts[edge] + along[:, None] * (ends - starts)[edge]
    within = (along < 1) & ((points % 1 != 0) & (points > 0) & (points < (columns, rows))).all(axis=1)
    crossed = np.zeros((rows, columns), bool)
    crossed[tuple(points[within].astype(int).T[::-1])] = True
    return crossed
