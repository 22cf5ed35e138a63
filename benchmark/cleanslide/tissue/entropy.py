"""LazySlide's entropy method, pinned so that every machine gives the same mask."""

import math

import cv2
import numpy as np

from cleanslide.protocol import ENTROPY_MAX_PIXELS, ENTROPY_MPP
from cleanslide.slides.slide import Slide


def entropy_size(slide: Slide) -> tuple[int, int]:
    """The scale that LazySlide aims for, but fixed: its own choice of level depends on the memory that is free."""
    width, height = slide.scanned[2:]
    scale = min(1, slide.mpp / ENTROPY_MPP, math.sqrt(ENTROPY_MAX_PIXELS / (width * height)))
    return max(1, round(width * scale)), max(1, round(height * scale))


def entropy_mask(image: np.ndarray) -> np.ndarray:
    """The steps and defaults of `find_tissues(method="entropy")`, on an image that is already in memory.

    The inversion check is off: it turns a tightly cropped image inside out.
    """
    from lazyslide.cv import BinaryMask
    from lazyslide.cv.transform import MorphClose

    from cleanslide.tissue.texture import textured

    closed = MorphClose(kernel_size=7, n_iterations=3).apply(textured(image))
    shapes = BinaryMask(closed).to_polygons(min_area=1e-3, min_hole_area=1e-5, detect_holes=True)
    mask = np.zeros(closed.shape, np.uint8)
    for shape in shapes.geometry if len(shapes) else ():
        cv2.fillPoly(mask, [np.array(ring.coords, np.int32) for ring in (shape.exterior, *shape.interiors)], 1)
    return mask > 0
