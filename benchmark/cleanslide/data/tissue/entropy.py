"""LazySlide's entropy method, pinned so that every machine gives the same mask."""

import math
from collections import defaultdict

import cv2
import numpy as np

from cleanslide.data.constants import ENTROPY_MAX_PIXELS, ENTROPY_MPP
from cleanslide.data.slides.slide import Slide

_MIN_SHAPE, _MIN_HOLE = 1e-3, 1e-5  # Shares of the image.


def entropy_size(slide: Slide) -> tuple[int, int]:
    """Returns the size to work at. It is fixed, whereas LazySlide's choice depends on how much memory is free."""
    width, height = slide.scanned[2:]
    scale = min(1, slide.mpp / ENTROPY_MPP, math.sqrt(ENTROPY_MAX_PIXELS / (width * height)))
    return max(1, round(width * scale)), max(1, round(height * scale))


def entropy_mask(image: np.ndarray) -> np.ndarray:
    """The steps and defaults of `find_tissues(method="entropy")`, on an image that is already in memory.

    The inversion check is off: it turns a tightly cropped image inside out.
    """
    from cleanslide.data.tissue.local_entropy import textured

    closed = cv2.morphologyEx(textured(image), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8), iterations=3)
    rings, links = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    shapes = defaultdict(list)  # Each outline, with its holes.
    for index, ring in enumerate(rings):
        outline = links[0, index, 3]
        if cv2.contourArea(ring) > int(closed.size * (_MIN_SHAPE if outline < 0 else _MIN_HOLE)):
            shapes[index if outline < 0 else outline].append((outline < 0, ring))
    mask = np.zeros(closed.shape, np.uint8)
    for shape in shapes.values():
        if any(is_outline for is_outline, _ in shape):
            cv2.fillPoly(mask, [ring for _, ring in shape], 1)
    return mask > 0
