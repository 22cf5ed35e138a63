"""Scores each 32 µm square by the lack of fine detail in it and its eight neighbours, for its amount of stain."""

import numpy as np


def around_squares(image: np.ndarray) -> np.ndarray:
    """A window and its margin, (2176, 2176), to (32, 32)."""
    means = image.reshape(34, 64, 34, 64).mean(axis=(1, 3))
    return np.lib.stride_tricks.sliding_window_view(means, (3, 3)).mean(axis=(2, 3))


class Detector:
    def score(self, windows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        maps = []
        for green in windows[..., 1].astype(np.float32):
            detail = around_squares(np.abs(np.diff(green, 2, axis=0, prepend=green[:1], append=green[-1:])))
            maps.append([np.log((260 - around_squares(green)) / (detail + 0.5))])
        return np.array(maps)
