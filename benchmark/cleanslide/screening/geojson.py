"""A mask on the cell grid, as annotations for QuPath."""

import json
from itertools import pairwise

import contourpy
import numpy as np

from cleanslide.boards.drawing import ORANGE
from cleanslide.protocol import CELL_PX
from cleanslide.slides.slide import Slide

_PROPERTIES = {"objectType": "annotation", "classification": {"name": "Artifact", "color": ORANGE}}


def geojson_of(flags: np.ndarray, slide: Slide) -> bytes:
    """Outlines run halfway between cells' centres, in the pixels of level 0 from the corner of the scan bounds."""
    scale = CELL_PX * np.divide(slide.levels[0], slide.size_px)
    tracer = contourpy.contour_generator(z=np.pad(flags, 1), fill_type="OuterOffset")
    features = []
    for points, starts in zip(*tracer.filled(0.5, 2), strict=True):
        rings = (_corners(points[start:end]) for start, end in pairwise(starts))
        placed = [((ring - 0.5) * scale - slide.scanned[:2]).round(2).tolist() for ring in rings]
        geometry = {"type": "Polygon", "coordinates": placed}
        features.append({"type": "Feature", "geometry": geometry, "properties": _PROPERTIES})
    return json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")).encode()


def _corners(ring: np.ndarray) -> np.ndarray:
    """Without the points that lie on a straight line."""
    steps = np.diff(ring, axis=0)
    return ring[np.r_[True, (steps[1:] != steps[:-1]).any(axis=1), True]]
