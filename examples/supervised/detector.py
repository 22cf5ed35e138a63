"""Scores each cell by how much nearer its colour is to a type's than to any colour of clean tissue."""

from pathlib import Path
from typing import Any

import numpy as np


class Detector:
    def fit(self, pool: Any, seed: int) -> None:
        pixels, masks = pool[:200].astype(float), pool.masks[:200]
        labels = [1 + pool.classes.index(name) if name in pool.classes else -1 for name in ("fold", "pen")]
        clean = np.percentile(pixels[masks == 0], [10, 50, 90], axis=0)
        self.colours = np.array([*clean, *(pixels[masks == k].mean(0) if k in masks else [999] * 3 for k in labels)])

    def score(self, windows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(windows[:, None] - self.colours[:, None, None], axis=-1)
        return distances[:, :3].min(axis=1, keepdims=True) - distances[:, 3:]

    def save(self, folder: Path) -> None:
        np.save(folder / "colours.npy", self.colours)

    def load(self, folder: Path) -> None:
        self.colours = np.load(folder / "colours.npy")
