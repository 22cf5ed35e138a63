"""The mask of LazySlide's `EntropyThreshold`, in a fraction of its time and memory.

It takes stains from each distinct colour once, and updates a sliding window's entropy rather than summing it anew.
"""

import numba
import numpy as np

from cleanslide.data.otsu import otsu

_RADIUS = 4
_RELAXED = 0.85
# Haematoxylin, eosin and DAB, as optical densities in R, G and B (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_DARKEST = 1e-6
_UNIT = 2.0**48  # Sums are kept as whole numbers, so that sliding adds no rounding error.


def textured(image: np.ndarray) -> np.ndarray:
    entropy = np.zeros(image.shape[:2])
    reach = np.sqrt(_RADIUS**2 - np.arange(-_RADIUS, _RADIUS + 1) ** 2).astype(np.int64)  # Of each row of the disk.
    counts = np.arange((2 * reach + 1).sum() + 1)
    weights = np.round(counts * np.log2(np.maximum(counts, 1)) * _UNIT).astype(np.int64)
    for stain in _stains(image):
        _add_entropy(stain, reach, weights, entropy)
    return (entropy > otsu(entropy) * _RELAXED).astype(np.uint8) * 255


def _stains(image: np.ndarray) -> list[np.ndarray]:
    """Returns haematoxylin and eosin, stretched to 0 to 255 together with the third stain."""
    codes = image[..., 0].astype(np.int32) << 16 | image[..., 1].astype(np.int32) << 8 | image[..., 2]
    table = np.zeros(1 << 24, np.uint8)
    table[codes] = 1
    used = np.flatnonzero(table)
    colours = np.maximum((used[:, None] >> np.array([16, 8, 0]) & 255) * (1 / 255), _DARKEST)
    amounts = np.maximum(np.log(colours) / np.log(_DARKEST) @ np.linalg.inv(_STAINS), 0)
    if spread := np.ptp(amounts):
        amounts = (amounts - amounts.min()) / spread
    amounts = np.rint(amounts * 255)
    stains = []
    for stain in (0, 1):
        table[used] = amounts[:, stain]
        stains.append(table[codes])
    return stains


@numba.njit(nogil=True)
def _add_entropy(values: np.ndarray, reach: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """With `weights` as c log c, the entropy of n pixels is (n log n - the sum over their values' counts) / n."""
    height, width = values.shape
    counts = np.zeros(256, np.int64)
    for y in range(height):
        total = size = 0
        for x in range(-_RADIUS, width + _RADIUS + 1):
            for row in range(max(0, y - _RADIUS), min(height, y + _RADIUS + 1)):
                half = reach[row - y + _RADIUS]
                if 0 <= x - half - 1 < width:
                    value = values[row, x - half - 1]
                    counts[value] -= 1
                    total -= weights[counts[value] + 1] - weights[counts[value]]
                    size -= 1
                if 0 <= x + half < width:
                    value = values[row, x + half]
                    total += weights[counts[value] + 1] - weights[counts[value]]
                    counts[value] += 1
                    size += 1
            if 0 <= x < width:
                out[y, x] += (weights[size] - total) / (size * _UNIT)
