"""The paper's diffusion detector. With weights it adapts PixCell by LoRA; with none it trains a small model anew.

Libraries are imported where they are used: they take seconds, and the light encoders need none of them.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cosines import cosine_latents

LAST_TIMESTEP = 999


def smoothed(maps: np.ndarray, sigma: float) -> np.ndarray:
    """Blurs each square map with a Gaussian, whose weights add up to 1 at the edges too."""
    cells = np.arange(maps.shape[-1], dtype=np.float32)
    weights = np.exp(-0.5 * ((cells[:, None] - cells) / sigma) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights @ maps @ weights.T


class Detector:
    def __init__(
        self,
        steps: int,
        batch: int,
        rate: float,
        timestep: int,
        tuner: Any,
        precision: str = "auto",
        at_once: int | None = None,
        rank: int = 16,
        shift: bool = True,
        smooth: float = 0,
        embedder_layout: dict[str, Any] | None = None,
        transformer: Path | None = None,
        autoencoder: Path | None = None,
        embedder: Path | None = None,
        statistics: Path | None = None,
    ) -> None:
        if min(steps, batch, 1 if at_once is None else at_once, rank, timestep) < 1 or timestep > LAST_TIMESTEP:
            raise ValueError(f"steps, batch, at_once and rank must be at least 1, and timestep 1 to {LAST_TIMESTEP}")
        self.steps, self.batch, self.at_once, self.rate = steps, batch, at_once, rate
        self.tuner, self.precision, self.smooth = tuner, precision, smooth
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

        return Autoencoder(self.autoencoder, self.tuner, self.precision)

    @cached_property
    def _embed(self) -> Any:
        from encoders import Embedder

        return Embedder(self.embedder, self.embedder_layout, self.tuner, self.precision)

    def encode_latents(self, tiles: np.ndarray) -> np.ndarray:
        """(n, 2, channels, h, w): the posterior's mean and deviation. The light latent has only a mean."""
        return self._autoencode(tiles) if self.autoencoder else cosine_latents(tiles)[:, None].astype(np.float16)

    def encode_embeddings(self, tiles: np.ndarray) -> np.ndarray:
        return self._embed(tiles) if self.embedder else cosine_latents(tiles).mean(axis=(2, 3))

    def _new_model(self, seed: int) -> Any:
        from denoiser import Adapted, Small

        vars(self).pop("_scoring", None)  # It was tuned for the last model.
        if self.transformer and self.autoencoder:
            return Adapted(self.transformer, self.autoencoder, self.shift, self.rank, seed, self.tuner)
        return Small(seed, self.tuner)

    @cached_property
    def _sample(self) -> np.ndarray:
        """The tuner's window as one tile of latents, made in float32."""
        window = self.tuner.sample[None]
        return (self._autoencode.posteriors(window) if self.autoencoder else self.encode_latents(window))[None]

    def _tune(self, part: str, trial: Callable[[], np.ndarray]) -> Any:
        return self.tuner.tune(part, self.model.blocks, trial, self.precision, compiled=bool(self.transformer))

    @cached_property
    def _scoring(self) -> Any:
        return self._tune("scoring", lambda: self.model.error_maps([self._sample], self.timestep, [0]).ravel())

    def fit(self, pool: Any, seed: int) -> None:
        from training import Trainer, pool_statistics, room_for

        self.model = self._new_model(seed)
        self.model.start_from(pool_statistics(pool, self.statistics))
        trainer = Trainer(self.model, min(self.at_once or room_for(self.tuner.device), self.batch), self.rate)
        tuned = self._tune("training", lambda: trainer.trial(self._sample))
        self.losses = trainer.train(pool, seed, self.steps, self.batch, tuned)

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        np.savetxt(folder / "losses.txt", self.losses, "%.6g")

    def load(self, folder: Path) -> None:
        self.model = self._new_model(0)
        self.model.load(folder)

    def score(self, windows: dict[str, np.ndarray], seeds: np.ndarray) -> np.ndarray:
        maps = self._scoring(lambda: self.model.error_maps(windows["latents"], self.timestep, seeds))
        return smoothed(maps, self.smooth) if self.smooth else maps

    def compare_fits(self, folders: list[Path], windows: dict[str, np.ndarray], seeds: np.ndarray) -> dict[str, Any]:
        from tracing import compare

        self.model = getattr(self, "model", None) or self._new_model(0)
        pairs = zip(windows["latents"], seeds, strict=True)
        found = [compare(self.model, folders, tiles, self.timestep, int(seed)) for tiles, seed in pairs]
        return {"errors": [errors for errors, _ in found], "differences": [differences for _, differences in found]}
