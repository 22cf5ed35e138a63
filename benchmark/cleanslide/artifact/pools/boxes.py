"""Places windows and patches. Everything here is a function of masks on the cell grid."""

from collections.abc import Sequence

import numpy as np

from cleanslide.artifact.protocol import PATCH_MIN_TISSUE, POOL_STRIDE_PX, WINDOW_MIN_TISSUE
from cleanslide.data.constants import CELL_PX, WINDOW_CELLS, WINDOW_PX
from cleanslide.data.slides.reader import Corner


def cells_of(corner: Corner) -> tuple[slice, slice]:
    """Returns the cells under a window or patch."""
    column, row = corner[0] // CELL_PX, corner[1] // CELL_PX
    return slice(row, row + WINDOW_CELLS), slice(column, column + WINDOW_CELLS)


def _share(mask: np.ndarray, corner: Corner) -> float:
    return np.count_nonzero(mask[cells_of(corner)]) / WINDOW_CELLS**2


def scoring_windows(tissue: np.ndarray) -> list[Corner]:
    """Windows lie side by side, with one more row and column at the edge. A very small slide gets one."""

    def starts(cells: int) -> list[int]:
        last = max(0, cells * CELL_PX - WINDOW_PX)
        return [*range(0, last, WINDOW_PX), last]

    rows, columns = map(starts, tissue.shape)
    return [(x, y) for y in rows for x in columns if _share(tissue, (x, y)) >= WINDOW_MIN_TISSUE]


def covered_by(windows: list[Corner], grid: tuple[int, int]) -> np.ndarray:
    covered = np.zeros(grid, bool)
    for window in windows:
        covered[cells_of(window)] = True
    return covered


def pool_patches(tissue: np.ndarray, marked: np.ndarray) -> list[Corner]:
    rows, columns = (range(0, cells * CELL_PX - WINDOW_PX + 1, POOL_STRIDE_PX) for cells in tissue.shape)
    candidates = [(x, y) for y in rows for x in columns if not marked[cells_of((x, y))].any()]
    return [corner for corner in candidates if _share(tissue, corner) >= PATCH_MIN_TISSUE]


def tiles_of(corner: Corner, tile_px: int) -> list[Corner]:
    """Returns the tiles of a window or patch, row by row."""
    steps = range(0, WINDOW_PX, tile_px)
    return [(corner[0] + x, corner[1] + y) for y in steps for x in steps]


def distinct_tiles(corners: Sequence[Corner], tile_px: int) -> list[Corner]:
    return [*map(corner_of, np.unique(tile_ids(corners, tile_px)).tolist())]


def tile_ids(corners: Sequence[Corner], tile_px: int) -> np.ndarray:
    """Returns a number for each tile of each window or patch, row by row. Numbers sort as (x, y) does."""
    origins = np.array(corners, np.int64).reshape(-1, 1, 2) + tiles_of((0, 0), tile_px)
    return (origins @ np.array([1 << 32, 1])).ravel()


def corner_of(tile_id: int) -> Corner:
    return tile_id >> 32, tile_id & 0xFFFFFFFF
