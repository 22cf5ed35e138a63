"""Reads a slide's tumour outlines, and sorts its patches into the four classes by how much tumour covers them."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.data.annotations.outlines import read_outlines
from cleanslide.data.annotations.truth import SHAPE_SUFFIXES
from cleanslide.data.datasets.card import Card, ClassMarking, Shapes
from cleanslide.data.slides.grid import crossings
from cleanslide.data.slides.slide import Box, Slide
from cleanslide.errors import BadInput
from cleanslide.tumor.protocol import (
    BESIDE,
    BOUNDARY,
    BOUNDARY_SHARE,
    CELLS_A_PATCH,
    NORMAL,
    PURE,
    PURE_SHARE,
    STRIDE_CELLS,
)

_BAND_CELLS = 256
_REACH = CELLS_A_PATCH - 1
TUMOR = "tumor"
_USUAL = {TUMOR: ClassMarking(names=["tumour", "tumors", "tumours", "metastasis", "metastases", "_0", "_1"])}
_NO_TUMOR = ["normal", "negative", "clean", "background", "glass"]  # Inside a lesion, these are cut out of it.
_USUAL_SHAPES = Shapes(exclusions=Shapes().exclusions + _NO_TUMOR, skip=["tissue", "roi", "region"])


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


@dataclass(frozen=True)
class Lesions:
    tumor: BaseGeometry = field(default_factory=shapely.Polygon)  # The union of the outlines, minus exclusions.
    unsure: BaseGeometry = field(default_factory=shapely.Polygon)  # Shapes of other classes. No patch touches them.
    remarks: tuple[str, ...] = ()


def read_lesions(path: Path, slide: Slide, card: Card) -> Lesions:
    if path.suffix.lower() not in SHAPE_SUFFIXES:
        raise BadInput(f"{path}: the tumour track takes polygons, as ASAP XML or QuPath GeoJSON.")
    shapes = _USUAL_SHAPES.model_copy(update=card.shapes.model_dump(exclude_unset=True))
    card = card.model_copy(update={"classes": card.classes or _USUAL, "shapes": shapes})
    found = read_outlines(path, slide, card.with_any_name(), sole=TUMOR)
    tumor, unsure = (
        shapely.union_all([area for name, area in found.outlines if (name == TUMOR) == wanted])
        for wanted in (True, False)
    )
    if not tumor.area:
        raise BadInput(
            f"{path}: outlines no tumour. Name its group in dataset.toml, as [classes] tumor.names, "
            "or write 'normal' in its place."
        )
    return Lesions(tumor, unsure, tuple(found.remarks))


Candidates = dict[int, np.ndarray]  # By class, rows of x and y: each patch's corner at level 0.


def tumor_candidates(lesions: Lesions, size_px: int) -> Candidates:
    """Finds tumour patches from the polygons alone, wherever the tissue is."""
    return _tumor_classes(*_covers(lesions, size_px), size_px // CELLS_A_PATCH)


def candidates(lesions: Lesions, tissue: np.ndarray, frame: Box, size_px: int) -> Candidates:
    """Returns the patches that lie wholly in `frame` and have their centre in `tissue`, a mask of that frame."""

    def placed(starts: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        offset, length, pixels = starts - frame[axis], frame[2 + axis], tissue.shape[1 - axis]
        pixel = (offset + size_px // 2) * pixels // length
        return (offset >= 0) & (offset + size_px <= length), pixel.clip(0, pixels - 1)

    cells, shares, unsure = _covers(lesions, size_px)
    found = {}
    for kind, corners in _tumor_classes(cells, shares, unsure, size_px // CELLS_A_PATCH).items():
        (fits_x, columns), (fits_y, rows) = placed(corners[:, 0], 0), placed(corners[:, 1], 1)
        found[kind] = corners[fits_x & fits_y & tissue[rows, columns]]
    (fits_x, columns), (fits_y, rows) = (
        placed(np.arange(0, frame[axis] + frame[2 + axis], size_px), axis) for axis in (0, 1)
    )
    free = tissue[np.ix_(rows, columns)] & fits_x & fits_y[:, None]
    taken = _on_stride(np.concatenate([cells[shares >= BOUNDARY_SHARE], unsure]), NORMAL) // CELLS_A_PATCH
    taken = taken[((taken >= 0) & (taken < free.shape[::-1])).all(axis=1)]
    free[taken[:, 1], taken[:, 0]] = False
    normal = np.argwhere(free)[:, ::-1] * size_px
    return {NORMAL: normal} if lesions.tumor.is_empty else {BESIDE: normal} | found


def _covers(lesions: Lesions, size_px: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cell_px = size_px // CELLS_A_PATCH
    return *covered_boxes(lesions.tumor, cell_px), covered_boxes(lesions.unsure, cell_px)[0]


def _tumor_classes(cells: np.ndarray, shares: np.ndarray, unsure: np.ndarray, cell_px: int) -> Candidates:
    sure = ~np.isin(cells @ (1, 1 << 32), unsure @ (1, 1 << 32))
    chosen = {BOUNDARY: (shares >= BOUNDARY_SHARE) & (shares < PURE_SHARE), PURE: shares >= PURE_SHARE}
    return {kind: _on_stride(cells[sure & where], kind) * cell_px for kind, where in chosen.items()}


def _on_stride(cells: np.ndarray, kind: int) -> np.ndarray:
    return cells[(cells[:, 0] % STRIDE_CELLS[kind] == 0) & (cells[:, 1] % STRIDE_CELLS[kind] == 0)]
