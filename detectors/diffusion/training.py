"""Trains a denoiser on a pool. Each step's draws follow from its number, so a resumed fit ends as a whole one does."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from denoiser import CUMULATIVE_ALPHAS, TOKENS, Denoiser, Statistics
from safetensors.torch import load_file
from tiling import whole

CHECKPOINT_S = 60
_CONDITION_SEED = 0
_LOSS_SCALE = 2.0**16  # Keeps small gradients from vanishing in float16. A power of two changes no digit in float32.


def pool_statistics(pool: Any, file: Path | None) -> Statistics:
    """Of the conditions, by token and channel; and of the latents, by channel."""
    if file:
        return load_file(file)
    sums: dict[str, Any] = {"condition": 0, "latent": 0}
    for patch in pool:
        conditions = patch["embeddings"].reshape(TOKENS, -1).astype(float)
        latents = whole(patch["latents"])[0, :, ::4, ::4].astype(float)
        sums["condition"] += np.stack([conditions, conditions**2])
        sums["latent"] += np.stack([latents, latents**2]).mean(axis=(2, 3))
    statistics: dict[str, np.ndarray] = {}
    for name, total in sums.items():
        mean, square = total / len(pool)
        statistics |= {f"{name}_mean": mean, f"{name}_deviation": np.sqrt(np.maximum(square - mean**2, 0))}
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in statistics.items()}


def room_for(device: torch.device) -> int:
    """PixCell's patches to take at once. With one a fast GPU waits for Python, and two take 20 GB in float32."""
    return 2 if device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > 21e9 else 1


def batch_of(step: int, batch: int, size: int, seed: int) -> list[int]:
    """The pool is gone through in a new order each time."""
    places = (divmod(place, size) for place in range(step * batch, (step + 1) * batch))
    return [int(np.random.default_rng([seed, 0, epoch]).permutation(size)[index]) for epoch, index in places]


@dataclass(frozen=True)
class Draws:
    """All that goes into one step."""

    latents: np.ndarray
    noise: np.ndarray
    timesteps: np.ndarray
    conditions: torch.Tensor
    weights: np.ndarray


def draw(model: Denoiser, patches: np.ndarray, weights: np.ndarray, seed: int, step: int) -> Draws:
    rng, side = np.random.default_rng([seed, 1, step]), model.side
    crops = []
    for posterior in map(whole, patches):
        top, left = rng.integers(posterior.shape[-1] - side + 1, size=2)  # PixCell sees all of a patch.
        crops.append(model.drawn(posterior[..., top : top + side, left : left + side], rng))
    latents = np.stack(crops)
    noise = rng.standard_normal(latents.shape, np.float32)
    timesteps = rng.integers(1, len(CUMULATIVE_ALPHAS), len(crops))
    mean, deviation = model.statistics["condition_mean"], model.statistics["condition_deviation"]
    normal = np.random.default_rng([_CONDITION_SEED, 2, step]).standard_normal((len(crops), *mean.shape), np.float32)
    return Draws(latents, noise, timesteps, mean + deviation * torch.from_numpy(normal), weights.astype(np.float32))


class Trainer:
    def __init__(self, model: Denoiser, at_once: int, rate: float) -> None:
        self.model, self.at_once = model, at_once
        self.learned = {name: each for name, each in model.network.named_parameters() if each.requires_grad}
        self.optimiser = torch.optim.AdamW(self.learned.values(), rate, fused=True)

    def trial(self, sample: np.ndarray) -> np.ndarray:
        """The gradient on the sample, for the tuner to compare."""
        self.set_gradients(draw(self.model, np.stack([sample] * self.at_once), np.ones(self.at_once), 0, 0))
        return torch.cat([each.flatten() for each in self._gradients()]).cpu().numpy()

    def set_gradients(self, draws: Draws) -> np.ndarray:
        """Returns the loss, and the gradient's length, in which an overflow shows."""
        self.optimiser.zero_grad()
        count, losses = len(draws.latents), []
        for part in (slice(start, start + self.at_once) for start in range(0, count, self.at_once)):
            errors = self.model.errors(
                draws.latents[part], draws.noise[part], draws.timesteps[part], draws.conditions[part]
            )
            loss = errors.mean(dim=(1, 2)) @ self.model.upload(draws.weights[part]) / count
            (loss * _LOSS_SCALE).backward()
            losses.append(loss.detach())
        torch._foreach_div_(self._gradients(), _LOSS_SCALE)
        length = torch.nn.utils.get_total_norm(self._gradients())
        return torch.stack([torch.stack(losses).sum(), length]).cpu().numpy()

    def _gradients(self) -> list[torch.Tensor]:
        return [each.grad for each in self.learned.values() if each.grad is not None]

    def train(self, pool: Any, seed: int, steps: int, batch: int, tuned: Callable[..., np.ndarray]) -> list[float]:
        """Returns each step's loss."""
        checkpoint, saved_at = pool.checkpoints / "state.pt", time.monotonic()
        losses = self._resume(checkpoint) if checkpoint.exists() else []

        def draws_of(step: int) -> Draws:
            indices = batch_of(step, batch, len(pool), seed)
            return draw(self.model, pool[indices]["latents"], pool.weights[indices], seed, step)

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(draws_of, len(losses))
            for step in range(len(losses), steps):
                draws = coming.result()
                if step + 1 < steps:
                    coming = reader.submit(draws_of, step + 1)
                losses.append(float(tuned(partial(self.set_gradients, draws))[0]))
                if not np.isfinite(losses[-1]):
                    raise FloatingPointError(f"the loss is {losses[-1]} at step {step}. Lower the rate")
                self.optimiser.step()
                if time.monotonic() - saved_at >= CHECKPOINT_S:
                    self._save(checkpoint, losses)
                    saved_at = time.monotonic()
                    print(f"Step {step + 1} of {steps}: loss {losses[-1]:.4f}")
        return losses

    def _save(self, checkpoint: Path, losses: list[float]) -> None:
        unfinished = checkpoint.with_suffix(".partial")
        torch.save({"learned": self.learned, "optimiser": self.optimiser.state_dict(), "losses": losses}, unfinished)
        unfinished.replace(checkpoint)

    def _resume(self, checkpoint: Path) -> list[float]:
        state = torch.load(checkpoint, "cpu", weights_only=True)
        self.model.network.load_state_dict(state["learned"], strict=False)
        self.optimiser.load_state_dict(state["optimiser"])
        print(f"Resuming at step {len(state['losses'])}")
        return state["losses"]
