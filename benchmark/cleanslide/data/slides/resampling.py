"""Resizes exactly as Pillow does, but faster: both passes run along rows, in vector instructions."""

import math
from collections.abc import Callable

import cv2
import numba
import numpy as np

Kernel = tuple[Callable[[np.ndarray], np.ndarray], int]  # Its function, and how far that reaches.

LANCZOS: Kernel = (lambda x: np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0)), 3
BILINEAR: Kernel = (lambda x: np.maximum(1 - np.abs(x), 0)), 1
_BITS = 22  # Weights are whole numbers, so every processor gives the same pixels.


def resized(pixels: np.ndarray, size: tuple[int, int], kernel: Kernel, box: tuple[float, ...]) -> np.ndarray:
    """`box` is the left, top, right and bottom of the part of `pixels` that is brought to `size`."""
    for axis in (0, 1):
        pixels = cv2.transpose(pixels)
        firsts, weights = _weights(len(pixels), size[axis], kernel, *np.array(box[axis::2], np.float32))
        pixels = _mixed(pixels.reshape(len(pixels), -1), firsts, weights).reshape(size[axis], -1, 3)
    return pixels


def _weights(rows: int, wanted: int, kernel: Kernel, start: np.float32, stop: np.float32) -> tuple[np.ndarray, ...]:
    """Returns, for each new row, the first old row that contributes to it and the weights from there on."""
    (function, reach), step = kernel, float(stop - start) / wanted
    width, centres = max(step, 1), float(start) + (np.arange(wanted) + 0.5) * step
    firsts, ends = (np.clip((centres + side * reach * width + 0.5).astype(int), 0, rows) for side in (-1, 1))
    sources = firsts[:, None] + np.arange(2 * math.ceil(reach * width) + 1)
    weights = np.where(sources < ends[:, None], function((sources - centres[:, None] + 0.5) / width), 0)
    weights *= 2**_BITS / weights.sum(axis=1, keepdims=True)
    return firsts, (weights + np.copysign(0.5, weights)).astype(np.int32)


@numba.njit(nogil=True)
def _mixed(rows: np.ndarray, firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    length = rows.shape[1]
    out, total = np.empty((len(firsts), length), np.uint8), np.empty(length, np.int32)
    for y in range(len(firsts)):
        for x in range(length):
            total[x] = 1 << (_BITS - 1)
        for tap in range(weights.shape[1]):
            weight = weights[y, tap]
            if weight:
                row = rows[firsts[y] + tap]
                for x in range(length):
                    total[x] += weight * row[x]
        for x in range(length):
            out[y, x] = min(max(total[x] >> _BITS, 0), 255)
    return out
