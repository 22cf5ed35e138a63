"""Brings an array that spans the whole slide, at any scale, to the cell grid."""

from pathlib import Path

import numpy as np

from cleanslide.errors import BadInput
from cleanslide.protocol import CELL_PX
from cleanslide.slides.slide import Box, Slide


def has_aspect(shape: tuple[int, ...], width: int, height: int) -> bool:
    """Some scale must explain both sides, give or take a pixel of rounding and 1%."""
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
    """Along each axis, where the cells' borders fall, in the pixels of an array that spans the slide or `frame`.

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
    """The value at each cell's centre, and 0 outside the frame."""
    for axis, centres in enumerate(map(_centres, _edges(array.shape, slide, frame))):
        outside = (centres < 0) | (centres >= array.shape[axis])
        array = array.take(centres, axis, mode="clip")
        array.swapaxes(0, axis)[outside] = 0
    return array


def touched(mask: np.ndarray, slide: Slide, frame: Box | None = None) -> np.ndarray:
    """The cells that any non-zero pixel reaches into, however little."""
    for axis, edges in enumerate(_edges(mask.shape, slide, frame)):
        length = mask.shape[axis]
        first, last = np.clip([np.floor(edges[:-1]), np.ceil(edges[1:]) - 1], 0, length - 1).astype(int)
        within = mask[(slice(None),) * axis + (slice(last[-1] + 1),)]
        mask = np.maximum(np.maximum.reduceat(within, first, axis), mask.take(last, axis))
        mask.swapaxes(0, axis)[(edges[1:] <= 0) | (edges[:-1] >= length)] = 0
    return mask != 0


def averaged(scores: np.ndarray, slide: Slide) -> np.ndarray:
    """The mean of the pixels centred in each cell; of a coarser map, the nearest. Reads a row of cells at a time."""
    (tops, bottoms), (lefts, rights) = map(_spans, _edges(scores.shape, slide))
    out = np.empty(slide.grid, np.result_type(scores.dtype, np.float32))
    for row, (top, bottom) in enumerate(zip(tops, bottoms, strict=True)):
        line = scores[top:bottom, : rights[-1]].mean(axis=0, dtype=np.float64)
        out[row] = np.add.reduceat(line, lefts) / (rights - lefts)
    return out


def _spans(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if edges[1] <= 1:
        return _centres(edges), _centres(edges) + 1
    starts = np.ceil(edges - 0.5).astype(int)
    return starts[:-1], starts[1:]
