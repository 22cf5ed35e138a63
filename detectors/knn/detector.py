"""The paper's nearest-neighbour detector, with exact search over every distinct vector of the pool.

PyTorch and FAISS each bring an OpenMP runtime, and on macOS the two crash in one process. The harness encodes and
scores in different processes, so each library is imported only where it is used.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from search import Search, fastest_search

GRID = 16  # Vectors along a window's side: 4 tiles of 4.


class Detector:
    def __init__(self, architecture: str, backbone: Path, tuner: Any, precision: str = "auto") -> None:
        self.architecture, self.weights, self.tuner, self.precision = architecture, backbone, tuner, precision

    @cached_property
    def backbone(self) -> Any:
        from backbones import Backbone

        return Backbone(self.architecture, self.weights, self.tuner, self.precision)

    def encode_vectors(self, tiles: np.ndarray) -> np.ndarray:
        """uint8 (n, 256, 256, 3) to unit vectors (n, 4, 4, width)."""
        return self.backbone(tiles)

    def fit(self, pool: Any, seed: int) -> None:
        # Patches overlap, but a repeated vector is never a nearer neighbour than its first copy.
        vectors = np.asarray(pool.tiles("vectors"))
        self.bank = vectors.reshape(-1, vectors.shape[-1])

    def save(self, folder: Path) -> None:
        np.save(folder / "bank.npy", self.bank)

    def load(self, folder: Path) -> None:
        self.bank = np.load(folder / "bank.npy", mmap_mode="r")

    @cached_property
    def nearest(self) -> Search:
        return fastest_search(self.bank)

    def score(self, windows: dict[str, np.ndarray], seeds: np.ndarray) -> np.ndarray:
        queries = windows["vectors"].swapaxes(2, 3).reshape(len(seeds), GRID * GRID, -1)
        # A window at a time, so that batching cannot change which of two near ties wins.
        nearest = np.stack([self.nearest(window) for window in queries])
        # A search's own cosines differ in their last bits between processors, thread counts and the GPU.
        cosines = np.einsum("nqd,nqd->nq", queries, self.bank[nearest], dtype=np.float64)
        return (1 - cosines).reshape(-1, GRID, GRID).astype(np.float32)
