"""A small one-class baseline, and the example to copy: how far a block's colour and sharpness are from the pool's."""

from pathlib import Path
from typing import Any

import numpy as np

BLOCK_PX = 32
OPTICAL_DENSITY = -np.log10((np.arange(256, dtype=np.float32) + 1) / 256)


def block_means(image: np.ndarray) -> np.ndarray:
    side = len(image) // BLOCK_PX
    rows = image.reshape(side, BLOCK_PX, -1).mean(axis=1)
    return rows.reshape(side, side, BLOCK_PX, -1).mean(axis=2)


def describe(tile: np.ndarray) -> np.ndarray:
    """For each block: mean optical density in R, G and B, and the logarithms of its fine and coarse contrast."""
    density = OPTICAL_DENSITY[tile]
    green = density[..., 1]  # Both stains absorb most here.
    padded = np.pad(green, 4, mode="reflect")
    contrasts = [
        np.abs(padded[4 + step :, 4:][: len(green), : len(green)] - green)
        + np.abs(padded[4:, 4 + step :][: len(green), : len(green)] - green)
        for step in (1, 4)
    ]
    return np.concatenate([block_means(density), *(np.log(block_means(each) + 0.005) for each in contrasts)], axis=-1)


class Detector:
    def __init__(self, ridge: float = 0.01) -> None:
        self.ridge = ridge

    def encode_blocks(self, tiles: np.ndarray) -> np.ndarray:
        """uint8 (n, 256, 256, 3) to (n, 8, 8, 5)."""
        return np.stack([describe(tile) for tile in tiles])

    def fit(self, pool: Any, seed: int) -> None:
        count, total, products = 0.0, np.zeros(5), np.zeros((5, 5))
        for patch, weight in zip(pool, pool.weights, strict=True):
            blocks = patch["blocks"].reshape(-1, 5).astype(float)
            count += weight * len(blocks)
            total += weight * blocks.sum(axis=0)
            products += weight * blocks.T @ blocks
        self.mean = total / count
        covariance = products / count - np.outer(self.mean, self.mean)
        self.inverse = np.linalg.inv(covariance + np.diag(self.ridge * covariance.diagonal() + 1e-9))

    def score(self, windows: dict[str, np.ndarray], seeds: np.ndarray) -> np.ndarray:
        """Each window's 4 x 4 tiles of 8 x 8 blocks to (n, 32, 32) Mahalanobis distances."""
        offsets = windows["blocks"].swapaxes(2, 3).reshape(len(seeds), 32, 32, 5) - self.mean
        return np.sqrt((offsets @ self.inverse * offsets).sum(axis=-1)).astype(np.float32)

    def save(self, folder: Path) -> None:
        np.savez(folder / "gaussian.npz", mean=self.mean, inverse=self.inverse)

    def load(self, folder: Path) -> None:
        with np.load(folder / "gaussian.npz") as saved:
            self.mean, self.inverse = saved["mean"], saved["inverse"]
