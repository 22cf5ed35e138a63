"""The paper's diffusion detector. With weights it adapts PixCell by LoRA; with none it trains a small model anew.

Libraries are imported where they are used: they take seconds, and the light encoders need none of them.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cosines import cosine_latents

LAST_TIMESTEP = 999


class Detector:
    def __init__(
        self,
        steps: int,
        batch: int,
        at_once: int,
        rate: float,
        timestep: int,
        rank: int = 16,
        shift: bool = True,
        embedder_layout: dict[str, Any] | None = None,
        transformer: Path | None = None,
        autoencoder: Path | None = None,
        embedder: Path | None = None,
        statistics: Path | None = None,
    ) -> None:
        if min(steps, batch, at_once, rank, timestep) < 1 or timestep > LAST_TIMESTEP:
            raise ValueError(f"steps, batch, at_once and rank must be at least 1, and timestep 1 to {LAST_TIMESTEP}")
        self.schedule = steps, batch, at_once, rate
        self.timestep, self.rank, self.shift, self.embedder_layout = timestep, rank, shift, embedder_layout or {}
        self.transformer, self.autoencoder, self.embedder, self.statistics = (
            transformer,
            autoencoder,
            embedder,
            statistics,
        )

    @cached_property
    def _autoencode(self) -> Any:
        from encoders import Autoencoder

        return Autoencoder(self.autoencoder)

    @cached_property
    def _embed(self) -> Any:
        from encoders import Embedder

        return Embedder(self.embedder, self.embedder_layout)

    def encode_latents(self, tiles: np.ndarray) -> np.ndarray:
        """(n, 2, channels, h, w): the posterior's mean and deviation. The light latent has only a mean."""
        return self._autoencode(tiles) if self.autoencoder else cosine_latents(tiles)[:, None].astype(np.float16)

    def encode_embeddings(self, tiles: np.ndarray) -> np.ndarray:
        return self._embed(tiles) if self.embedder else cosine_latents(tiles).mean(axis=(2, 3))

    def _new_model(self, seed: int) -> Any:
        from denoiser import Adapted, Small

        if self.transformer and self.autoencoder:
            return Adapted(self.transformer, self.autoencoder, self.shift, self.rank, seed)
        return Small(seed)

    def fit(self, pool: Any, seed: int) -> None:
        from training import pool_statistics, train

        self.model = self._new_model(seed)
        self.model.start_from(pool_statistics(pool, self.statistics))
        self.losses = train(self.model, pool, seed, *self.schedule)

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        np.savetxt(folder / "losses.txt", self.losses, "%.6g")

    def load(self, folder: Path) -> None:
        self.model = self._new_model(0)
        self.model.load(folder)

    def score(self, windows: dict[str, np.ndarray], seeds: np.ndarray) -> np.ndarray:
        # A window at a time, since kernels round differently for each batch size.
        pairs = zip(windows["latents"], seeds, strict=True)
        return np.stack([self.model.error_map(tiles, self.timestep, int(seed)) for tiles, seed in pairs])

    def compare_fits(self, folders: list[Path], windows: dict[str, np.ndarray], seeds: np.ndarray) -> dict[str, Any]:
        from tracing import compare

        self.model = getattr(self, "model", None) or self._new_model(0)
        pairs = zip(windows["latents"], seeds, strict=True)
        found = [compare(self.model, folders, tiles, self.timestep, int(seed)) for tiles, seed in pairs]
        return {"errors": [errors for errors, _ in found], "differences": [differences for _, differences in found]}
