"""From a window to its tiles, and back."""

import numpy as np


def tiles_of(window: np.ndarray, side: int) -> np.ndarray:
    """Pixels (h, w, 3) to (k, k, side, side, 3)."""
    return window.reshape(len(window) // side, side, -1, side, 3).swapaxes(1, 2)


def whole(tiles: np.ndarray) -> np.ndarray:
    """A window's tiles (k, k, ..., h, w), side by side."""
    return np.block([list(row) for row in tiles])
