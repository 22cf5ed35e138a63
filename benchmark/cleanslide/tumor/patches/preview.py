"""The small pictures that are kept of a slide, so that its overlay can be drawn after the slide is deleted."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.cache.store import ArrayRecord
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Box
from cleanslide.data.tissue.colour import BRIGHTNESS_PX
from cleanslide.tumor.patches.classes import Candidates
from cleanslide.tumor.protocol import BESIDE, BOUNDARY, NORMAL, PURE

_CLOSE_UP_PATCHES = 12
_SAMPLE_PX = 128


@dataclass(frozen=True)
class Preview(ArrayRecord):
    FILE = "sketch.npz"

    thumbnail: np.ndarray
    tissue: np.ndarray
    tumor: np.ndarray
    close_up: np.ndarray
    close_up_box: np.ndarray  # Left, top, right and bottom, in the thumbnail.
    close_up_tumor: np.ndarray
    centres: np.ndarray  # Rows of class, x and y, in the close-up.
    kinds: np.ndarray  # The class of each sample patch.
    samples: np.ndarray  # Each sample patch, before and after normalisation.


def make_preview(
    pixels: Pixels,
    thumbnail: np.ndarray,
    tissue: np.ndarray,
    tumor: BaseGeometry,
    found: Candidates,
    chosen: Candidates,
    samples: Sequence[tuple[int, np.ndarray, np.ndarray]],
    size_px: int,
) -> Preview:
    whole = pixels.slide.scanned
    start, size = np.array(whole[:2]), np.array(whole[2:])
    firsts = (chosen[kind][0] for kind in (BOUNDARY, PURE, BESIDE, NORMAL) if len(chosen.get(kind, ())))
    side = min(_CLOSE_UP_PATCHES * size_px, *whole[2:])
    corner = np.clip(next(firsts, start + size // 2) + (size_px - side) // 2, start, start + size - side)
    near: Box = int(corner[0]), int(corner[1]), side, side
    centres = [
        np.insert((corners + size_px // 2 - corner) * BRIGHTNESS_PX // side, 0, kind, axis=1)
        for kind, corners in found.items()
    ]
    dots = np.concatenate([np.empty((0, 3), int), *centres])
    small = [[cv2.resize(patch, (_SAMPLE_PX,) * 2, interpolation=cv2.INTER_AREA) for patch in p] for _, *p in samples]
    return Preview(
        thumbnail,
        tissue,
        _filled(tumor, whole, tissue.shape),
        pixels.overview((BRIGHTNESS_PX, BRIGHTNESS_PX), near),
        ((np.array([corner, corner + side]) - start) * tissue.shape[::-1] // size).ravel(),
        _filled(tumor, near, (BRIGHTNESS_PX, BRIGHTNESS_PX)),
        dots[((dots[:, 1:] >= 0) & (dots[:, 1:] < BRIGHTNESS_PX)).all(axis=1)],
        np.array([kind for kind, *_ in samples], int),
        np.array(small, np.uint8),
    )


def _filled(area: BaseGeometry, frame: Box, shape: tuple[int, ...]) -> np.ndarray:
    mask, scale = np.zeros(shape, np.uint8), np.divide(shape[::-1], frame[2:])
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(area)))
    cv2.fillPoly(mask, [((shapely.get_coordinates(ring) - frame[:2]) * scale).astype(np.int32) for ring in rings], 1)
    return mask
