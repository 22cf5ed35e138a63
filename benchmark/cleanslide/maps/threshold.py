"""The paper's rule from a score map to flags."""

import math

import cv2
import numpy as np

from cleanslide.protocol import MORPHOLOGY_CELLS, OTSU_BINS, SIGMA_CELLS


def smooth(scores: np.ndarray, region: np.ndarray, low: float) -> np.ndarray:
    """The blurred map less `low`, with the cells outside the region set to `low` first."""
    raised = np.subtract(scores, low, out=np.zeros(scores.shape), where=region, dtype=np.float64)
    side = 8 * SIGMA_CELLS + 1
    return cv2.GaussianBlur(raised, (side, side), SIGMA_CELLS, dst=raised, borderType=cv2.BORDER_REFLECT)


def unit_of(low: float, high: float) -> float:
    """A power of two of about the scores' size, so that dividing by it is exact."""
    return 2.0 ** math.frexp(high - low or low or 1)[1]


def settled(smoothed: np.ndarray, unit: float) -> np.ndarray:
    """Equal scores come out of the blur differing in their last bit. Rounding to float32 makes them ties again."""
    with np.errstate(over="ignore"):
        return np.clip(smoothed / unit, -1e37, 1e37).astype(np.float32)


def flags(scores: np.ndarray, region: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` and `high` are P65 and P75 of the region's raw scores, over all the slides that are judged together."""
    from skimage.filters import threshold_otsu

    values = settled(np.clip(smooth(scores, region, low)[region], 0, high - low), unit_of(low, high)).astype(np.float64)
    above = np.zeros(region.shape, np.uint8)
    if values.size and values.min() < values.max():
        above[region] = values > threshold_otsu(values, nbins=OTSU_BINS)
    square = np.ones((MORPHOLOGY_CELLS, MORPHOLOGY_CELLS), np.uint8)
    closing_then_opening = (cv2.dilate, cv2.erode, cv2.erode, cv2.dilate)
    tidied: np.ndarray = above
    for step in closing_then_opening:
        tidied = step(tidied, square, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    return (tidied > 0) & region
