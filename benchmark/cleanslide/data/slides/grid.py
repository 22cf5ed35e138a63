"""Converts masks, score maps and shapes to the cell grid."""

from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.data.constants import CELL_PX
from cleanslide.data.slides.slide import Box, Slide
from cleanslide.errors import BadInput


def has_aspect(shape: tuple[int, ...], width: int, height: int) -> bool:
    """Whether one scale explains both sides, allowing for a pixel of rounding and 1%."""
    rows, columns = shape
    return (columns - 1) / width <= 1.01 * (rows + 1) / height and (rows - 1) / height <= 1.01 * (columns + 1) / width


def check_aspect(path: Path, shape: tuple[int, ...], slide: Slide, frame: Box | None = None) -> None:
    rows, columns = shape
    width, height = frame[2:] if frame else slide.levels[0]
    if not has_aspect(shape, width, height):
        fix = f"It must span the {'scan bounds' if frame else 'whole slide'}, at any scale."
        if not frame and has_aspect(shape, *slide.scanned[2:]):
            fix += " For annotations that span the scan bounds, set annotation_origin = 'bounds' in dataset.toml."
        raise BadInput(
            f"{path}: {columns} x {rows} has another aspect ratio than {slide.path.name}, {width} x {height}. {fix}"
        )


def _edges(shape: tuple[int, ...], slide: Slide, frame: Box | None = None) -> list[np.ndarray]:
    """Returns the cells' borders along each axis, in the pixels of an array that spans the slide or `frame`.

    The grid stops short of the slide's last few pixels, unless the array is the grid itself.
    """
    if frame:
        left, top, width, height = frame
        rows, columns = _edges(slide.levels[0][::-1], slide)
        return [(rows - top) * shape[0] / height, (columns - left) * shape[1] / width]
    if shape == slide.grid:
        return [np.arange(cells + 1.0) for cells in slide.grid]
    axes = zip(slide.grid, shape, slide.size_px[::-1], strict=True)
    return [np.arange(cells + 1) * CELL_PX * length / side_px for cells, length, side_px in axes]


def _centres(edges: np.ndarray) -> np.ndarray:
    return np.floor((edges[:-1] + edges[1:]) / 2).astype(int)


def nearest(array: np.ndarray, slide: Slide, frame: Box | None = None) -> np.ndarray:
    """Returns the value at each cell's centre, and 0 outside the frame."""
    for axis, centres in enumerate(map(_centres, _edges(array.shape, slide, frame))):
        outside = (centres < 0) | (centres >= array.shape[axis])
        array = array.take(centres, axis, mode="clip")
        array.swapaxes(0, axis)[outside] = 0
    return array


def touched(mask: np.ndarray, slide: Slide, frame: Box | None = None) -> np.ndarray:
    """Returns the cells that any non-zero pixel reaches into, however little."""
    for axis, edges in enumerate(_edges(mask.shape, slide, frame)):
        length = mask.shape[axis]
        first, last = np.clip([np.floor(edges[:-1]), np.ceil(edges[1:]) - 1], 0, length - 1).astype(int)
        within = mask[(slice(None),) * axis + (slice(last[-1] + 1),)]
        mask = np.maximum(np.maximum.reduceat(within, first, axis), mask.take(last, axis))
        mask.swapaxes(0, axis)[(edges[1:] <= 0) | (edges[:-1] >= length)] = 0
    return mask != 0


def averaged(scores: np.ndarray, slide: Slide) -> np.ndarray:
    """Averages the pixels in each cell, or takes the nearest pixel of a coarser map. It reads a row at a time."""
    return _averaged(scores, _edges(scores.shape, slide))


def from_scanned_cells(scores: np.ndarray, slide: Slide) -> np.ndarray:
    """Does the same for a map of the cells within the scan bounds. Other cells take the nearest one's score."""
    spans = slide.scanned_cells
    edges = [np.linspace(0, side, span.stop - span.start + 1) for side, span in zip(scores.shape, spans, strict=True)]
    around = [(span.start, cells - span.stop) for span, cells in zip(spans, slide.grid, strict=True)]
    return np.pad(_averaged(scores, edges), around, "edge")


def _averaged(scores: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    (tops, bottoms), (lefts, rights) = map(_spans, edges)
    out = np.empty((len(tops), len(lefts)), np.result_type(scores.dtype, np.float32))
    for row, (top, bottom) in enumerate(zip(tops, bottoms, strict=True)):
        line = scores[top:bottom, : rights[-1]].mean(axis=0, dtype=np.float64)
        out[row] = np.add.reduceat(line, lefts) / (rights - lefts)
    return out


def _spans(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if edges[1] <= 1:
        return _centres(edges), _centres(edges) + 1
    starts = np.ceil(edges - 0.5).astype(int)
    return starts[:-1], starts[1:]


_NUDGE = 1e-7


def cells_under(area: BaseGeometry, slide: Slide) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """Returns a shape's box on the grid, the cells whose centres it holds, and the cells that it touches."""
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
    """Finds where edges cross the lines at whole numbers plus `offset`.

    Returns each crossing's edge, its line, and its position along the edge.
    """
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
    """Marks the cell after each edge's start and each crossing. An edge along a grid line marks no cell."""
    (edge_x, _, along_x), (edge_y, _, along_y) = (crossings(starts, ends, axis, 0) for axis in (0, 1))
    edge = np.concatenate([np.arange(len(starts)), edge_x, edge_y])
    along = np.concatenate([np.zeros(len(starts)), along_x, along_y]) + _NUDGE
    points = starts[edge] + along[:, None] * (ends - starts)[edge]
    within = (along < 1) & ((points % 1 != 0) & (points > 0) & (points < (columns, rows))).all(axis=1)
    crossed = np.zeros((rows, columns), bool)
    crossed[tuple(points[within].astype(int).T[::-1])] = True
    return crossed
