"""The paper's rule, which turns a score map into flags."""

import math

import cv2
import numpy as np

from cleanslide.artifact.protocol import MORPHOLOGY_CELLS, OTSU_BINS, SIGMA_CELLS
from cleanslide.data.otsu import otsu_of_histogram

_STRIP_ROWS = 128  # A strip stays in the processor's cache, and one of glass is skipped.


def unit_of(low: float, high: float) -> float:
    """Returns a power of two of about the scores' size, so that dividing by it is exact."""
    return 2.0 ** math.frexp(high - low or low or 1)[1]


def smoothed(scores: np.ndarray, region: np.ndarray, low: float, unit: float) -> np.ndarray:
    """Returns the blurred map minus `low`, in `unit`s. Cells outside the region are set to `low` before the blur.

    Equal scores come out of the blur differing in their last bit. Rounding to float32 makes them ties again.
    """
    out, reach = np.zeros(scores.shape, np.float32), 4 * SIGMA_CELLS
    for top in range(0, len(scores), _STRIP_ROWS):
        if region[top : top + _STRIP_ROWS].any():
            rows = slice(max(0, top - reach), top + _STRIP_ROWS + reach)
            raised = np.subtract(scores[rows], low, dtype=np.float64)
            np.copyto(raised, 0, where=~region[rows])
            cv2.GaussianBlur(raised, (2 * reach + 1,) * 2, SIGMA_CELLS, dst=raised, borderType=cv2.BORDER_REFLECT)
            with np.errstate(over="ignore"):
                np.divide(raised[top - rows.start :][:_STRIP_ROWS], unit, out=out[top : top + _STRIP_ROWS])
    return np.clip(out, -1e37, 1e37, out=out)


def otsu(values: np.ndarray) -> np.float64:
    """Most values were clipped to one end, and counting those is quicker than binning them."""
    least, most = values.min(), values.max()
    if least == most:
        return np.float64(most)
    between = values[(values > least) & (values < most)].astype(np.float64)
    counts, edges = np.histogram(between, OTSU_BINS, (float(least), float(most)))
    counts[[0, -1]] += np.count_nonzero(values == least), np.count_nonzero(values == most)
    return otsu_of_histogram(counts, (edges[:-1] + edges[1:]) / 2)


def flags(scores: np.ndarray, region: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` and `high` are P65 and P75 of the region's raw scores, over all the slides that are judged together."""
    if not region.any():
        return region
    unit = unit_of(low, high)
    clipped = smoothed(scores, region, low, unit)
    np.clip(clipped, 0, np.float32((high - low) / unit), out=clipped)
    above = ((clipped > otsu(clipped[region])) & region).view(np.uint8)
    square = np.ones((MORPHOLOGY_CELLS, MORPHOLOGY_CELLS), np.uint8)
    closing_then_opening = (cv2.dilate, cv2.erode, cv2.erode, cv2.dilate)
    tidied: np.ndarray = above
    for step in closing_then_opening:
        tidied = step(tidied, square, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    return (tidied > 0) & region
