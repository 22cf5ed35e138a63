"""Scores a whole slide at once, by each pixel's Mahalanobis distance from the colours of that slide."""

import numpy as np


class Detector:
    def score_slide(self, image: np.ndarray, seed: int) -> np.ndarray:
        colours = image[::4, ::4].reshape(-1, 3)
        offsets = image - colours.mean(axis=0)
        return np.sqrt((offsets @ np.linalg.inv(np.cov(colours.T) + np.eye(3)) * offsets).sum(axis=-1))
