"""Computes the exact share of every patch that an area covers, without intersecting polygons."""

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.data.slides.grid import crossings
from cleanslide.tumor.protocol import CELLS_A_PATCH

_BAND_CELLS = 256
_REACH = CELLS_A_PATCH - 1


def covered_boxes(area: BaseGeometry, cell_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the column and row of each patch that starts on a cell and touches the area, and the share covered."""
    cells, rise, across = _pieces(area, cell_px)
    corners, shares = [np.empty((0, 2), int)], list[np.ndarray]([np.empty(0)])
    for top in range(cells[:, 1].min() - _REACH, cells[:, 1].max() + 1, _BAND_CELLS) if len(cells) else ():
        within = (cells[:, 1] >= top) & (cells[:, 1] < top + _BAND_CELLS + _REACH)
        if not within.any():
            continue
        origin = np.array([cells[within, 0].min() - _REACH, top])
        columns, rows = (cells[within] - origin).T
        # A piece of outline changes the cover of all that lies to its right, and of part of its own cell.
        changes = np.zeros((_BAND_CELLS + _REACH, columns.max() + 2))
        np.add.at(changes, (rows, columns), rise[within] * (1 - across[within]))
        np.add.at(changes, (rows, columns + 1), rise[within] * across[within])
        box = CELLS_A_PATCH, CELLS_A_PATCH
        means = cv2.blur(changes.cumsum(axis=1), box, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT)[:_BAND_CELLS]
        rows, columns = np.nonzero(means > 1e-9)
        corners.append(np.stack([columns, rows], axis=1) + origin)
        shares.append(means[rows, columns].round(9))  # So that exactly a half is not a hair under it.
    return np.concatenate(corners), np.concatenate(shares)


def _pieces(area: BaseGeometry, cell_px: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts the outline at the grid's lines. Returns each piece's cell, signed height, and mean position across it."""
    rings = shapely.get_rings(shapely.orient_polygons(shapely.get_parts(shapely.get_parts(area)), exterior_cw=True))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[:-1] == ring[1:]
    starts, ends = points[:-1][joined] / cell_px, points[1:][joined] / cell_px
    (edge_x, _, along_x), (edge_y, _, along_y) = (crossings(starts, ends, axis, 0) for axis in (0, 1))
    every = np.arange(len(starts))
    edge = np.concatenate([every, edge_x, edge_y, every])
    along = np.concatenate([np.zeros(len(starts)), along_x, along_y, np.ones(len(starts))])
    order = np.lexsort((along, edge))
    edge, along = edge[order], along[order]
    cuts, same = starts[edge] + along[:, None] * (ends - starts)[edge], edge[:-1] == edge[1:]
    first, last = cuts[:-1][same], cuts[1:][same]
    middle = (first + last) / 2
    cells = np.floor(middle).astype(int)
    return cells, last[:, 1] - first[:, 1], middle[:, 0] - cells[:, 0]
