"""The transformer that predicts noise, in its two forms: PixCell with adapters, and a small one that learns it all."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import PixArtTransformer2DModel
from diffusers.models.embeddings import get_2d_sincos_pos_embed_from_grid
from safetensors.torch import load_file, save_file
from tiling import whole

TOKENS = 16
STATISTICS_FILE = "statistics.safetensors"
CUMULATIVE_ALPHAS = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
_SMALL_SPREAD = 16

Statistics = dict[str, torch.Tensor]  # The mean and deviation of the pool's conditions, and of its latents.


def position_table(width: int) -> torch.Tensor:
    """What PixCell adds to its 4 x 4 condition tokens. It is all that sets its transformer apart from PixArt's."""
    axis = torch.tensor([4.0, 12.0, 20.0, 28.0])
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))
    return get_2d_sincos_pos_embed_from_grid(width, grid, output_type="pt").float()


class Denoiser(ABC):
    network: Any  # What is called and trained,
    transformer: Any  # and the PixArt inside it.
    null: torch.Tensor  # The condition that is used for scoring.
    shift: Any
    scale: Any

    def __init__(self, tuner: Any) -> None:
        config, self.upload, self.blocks = self.transformer.config, tuner.upload, self.transformer.transformer_blocks
        self.together = 4 if tuner.device.type == "cuda" else 1  # With fewer windows, a GPU waits for Python.
        self.side, self.channels = config.sample_size, config.in_channels
        self.positions = position_table(config.caption_channels).to(tuner.device)
        self.network.to(tuner.device).eval()  # No layer acts otherwise in training.
        # The first block then gets what the others do, and needs no compiling of its own.
        self.transformer.pos_embed.register_forward_hook(
            lambda _, __, tokens: tokens.contiguous().requires_grad_(torch.is_grad_enabled())
        )

    def start_from(self, statistics: Statistics) -> None:
        if statistics["condition_mean"].shape != self.positions.shape:
            raise ValueError(f"the statistics are not of {tuple(self.positions.shape)} conditions, as this model takes")
        self.statistics = statistics

    def save(self, folder: Path) -> None:
        save_file(self.statistics, folder / STATISTICS_FILE)
        self._save_weights(folder)

    def load(self, folder: Path) -> None:
        self.start_from(load_file(folder / STATISTICS_FILE))
        self._load_weights(folder)

    @abstractmethod
    def _save_weights(self, folder: Path) -> None: ...

    @abstractmethod
    def _load_weights(self, folder: Path) -> None: ...

    def drawn(self, posterior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A latent from its mean and any deviation, on the scale that the network knows."""
        if posterior.shape[1] != self.channels:
            raise ValueError(
                f"the autoencoder gives {posterior.shape[1]} channels, but the model takes {self.channels}"
            )
        mean, *deviation = posterior.astype(np.float32)
        latent = mean + deviation[0] * rng.standard_normal(mean.shape, np.float32) if deviation else mean
        return (latent - self.shift) * self.scale

    def errors(self, latents: np.ndarray, noise: np.ndarray, timesteps: np.ndarray, conditions: torch.Tensor) -> Any:
        """The squared error of the predicted noise, averaged over channels: (n, h, w)."""
        kept = CUMULATIVE_ALPHAS[timesteps][:, None, None, None]
        signal, rest = self.upload(np.sqrt([kept, 1 - kept]).astype(np.float32))
        added = self.upload(noise)
        predicted = self.network(
            signal * self.upload(latents) + rest * added,
            encoder_hidden_states=self.upload(conditions.contiguous()) + self.positions,
            timestep=self.upload(timesteps),
            added_cond_kwargs={},
        ).sample[:, : self.channels]
        return (predicted - added).square().mean(dim=1)

    @torch.no_grad()
    def error_maps(self, windows: Iterable[np.ndarray], timestep: int, seeds: Iterable[int]) -> np.ndarray:
        """Always as many windows at once, since kernels round differently for each batch size."""
        drawn = [self._noised(tiles, int(seed)) for tiles, seed in zip(windows, seeds, strict=True)]
        across, found = math.isqrt(len(drawn[0][0])), []
        for start in range(0, len(drawn), self.together):
            part = (drawn[start : start + self.together] * self.together)[: self.together]
            latents, noise = map(np.concatenate, zip(*part, strict=True))
            conditions = self.null.expand(len(noise), -1, -1)
            found.append(self.errors(latents, noise, np.full(len(noise), timestep), conditions))
        maps = torch.cat(found).cpu().numpy().reshape(-1, across, across, self.side, self.side)
        return np.stack([*map(whole, maps[: len(drawn)])])

    def _noised(self, tiles: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """All that is random comes from the window's seed, on the CPU, so every machine draws the same."""
        rng, posterior = np.random.default_rng(seed), whole(tiles)
        noise = rng.standard_normal(posterior.shape[1:], np.float32)
        across = noise.shape[-1] // self.side

        def parts(array: np.ndarray) -> np.ndarray:
            squares = array.reshape(-1, across, self.side, across, self.side).transpose(1, 3, 0, 2, 4)
            return squares.reshape(across**2, -1, self.side, self.side)

        return parts(self.drawn(posterior, rng)), parts(noise)


class Adapted(Denoiser):
    def __init__(self, checkpoint: Path, autoencoder: Path, shift: bool, rank: int, seed: int, tuner: Any) -> None:
        from accelerate import init_empty_weights
        from peft import LoraConfig, get_peft_model

        config, latent = (json.loads((folder / "config.json").read_bytes()) for folder in (checkpoint, autoencoder))
        self.shift, self.scale = (shift and latent.get("shift_factor")) or 0, latent["scaling_factor"]
        with init_empty_weights(include_buffers=False):
            stock = {key: value for key, value in config.items() if key[0] != "_" and key != "caption_num_tokens"}
            self.transformer = PixArtTransformer2DModel.from_config(stock)
        state = load_file(checkpoint / "diffusion_pytorch_model.safetensors")
        self.null = state.pop("caption_projection.uncond_embedding").float().reshape(TOKENS, -1)
        table = position_table(config["caption_channels"])
        if not torch.allclose(state.pop("y_pos_embed.y_pos_embed", table).float(), table, atol=0.01):
            raise ValueError(f"{checkpoint}: holds another table of positions than PixCell's")
        self.transformer.load_state_dict({key: value.float() for key, value in state.items()}, assign=True)
        torch.manual_seed(seed)
        adapters = LoraConfig(r=rank, lora_alpha=rank, target_modules=["to_q", "to_k", "to_v", "to_out.0"])
        self.network = get_peft_model(self.transformer, adapters)
        super().__init__(tuner)

    def _save_weights(self, folder: Path) -> None:
        self.network.save_pretrained(folder, save_embedding_layers=False)

    def _load_weights(self, folder: Path) -> None:
        from peft import set_peft_model_state_dict

        report = set_peft_model_state_dict(self.network, load_file(folder / "adapter_model.safetensors"))
        if wrong := [*report.unexpected_keys, *(key for key in report.missing_keys if "lora_" in key)]:
            raise ValueError(f"{folder}: its adapters do not fit the model, from {wrong[0]} on")


class Small(Denoiser):
    def __init__(self, seed: int, tuner: Any) -> None:
        torch.manual_seed(seed)
        self.network = self.transformer = PixArtTransformer2DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=48,
            cross_attention_dim=96,
            in_channels=16,
            out_channels=16,
            sample_size=32,
            caption_channels=16,
        )
        super().__init__(tuner)

    def start_from(self, statistics: Statistics) -> None:
        """With no pretraining, the pool sets the latent's scale, and its mean condition stands for none."""
        super().start_from(statistics)
        self.null = statistics["condition_mean"]
        self.shift = statistics["latent_mean"].numpy()[:, None, None]
        # One scale for all channels: whitened, fine texture drowns the changes of colour and density.
        self.scale = _SMALL_SPREAD / (statistics["latent_deviation"].max().item() + 1e-3)

    def _save_weights(self, folder: Path) -> None:
        save_file(self.network.state_dict(), folder / "model.safetensors")

    def _load_weights(self, folder: Path) -> None:
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
