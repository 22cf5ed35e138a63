"""Trains a denoiser on a pool. Each step's draws follow from its number, so a resumed fit ends as a whole one does."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from denoiser import CUMULATIVE_ALPHAS, TOKENS, Denoiser, Statistics, whole
from safetensors.torch import load_file

CHECKPOINT_S = 60
_CONDITION_SEED = 0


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


def batch_of(step: int, batch: int, size: int, seed: int) -> list[int]:
    """The pool is gone through in a new order each time."""
    places = (divmod(place, size) for place in range(step * batch, (step + 1) * batch))
    return [int(np.random.default_rng([seed, 0, epoch]).permutation(size)[index]) for epoch, index in places]


def train(model: Denoiser, pool: Any, seed: int, steps: int, batch: int, at_once: int, rate: float) -> list[float]:
    """Returns each step's loss."""
    learned = {name: parameter for name, parameter in model.network.named_parameters() if parameter.requires_grad}
    optimiser, losses = torch.optim.AdamW(learned.values(), rate, fused=True), []
    checkpoint, saved_at = pool.checkpoints / "state.pt", time.monotonic()
    if checkpoint.exists():
        state = torch.load(checkpoint, "cpu", weights_only=True)
        model.network.load_state_dict(state["learned"], strict=False)
        optimiser.load_state_dict(state["optimiser"])
        losses = state["losses"]
        print(f"Resuming at step {len(losses)}")
    for step in range(len(losses), steps):
        losses.append(_add_gradients(model, pool, batch_of(step, batch, len(pool), seed), at_once, seed, step))
        if not np.isfinite(losses[-1]):
            raise FloatingPointError(f"the loss is {losses[-1]} at step {step}. Lower the rate")
        optimiser.step()
        optimiser.zero_grad()
        if time.monotonic() - saved_at >= CHECKPOINT_S:
            partial = checkpoint.with_suffix(".partial")
            torch.save({"learned": learned, "optimiser": optimiser.state_dict(), "losses": losses}, partial)
            partial.replace(checkpoint)
            saved_at = time.monotonic()
            print(f"Step {step + 1} of {steps}: loss {losses[-1]:.4f}")
    return losses


def _add_gradients(model: Denoiser, pool: Any, indices: list[int], at_once: int, seed: int, step: int) -> float:
    rng, side = np.random.default_rng([seed, 1, step]), model.side
    crops = []
    for posterior in map(whole, pool[indices]["latents"]):
        top, left = rng.integers(posterior.shape[-1] - side + 1, size=2)  # PixCell sees all of a patch.
        crops.append(model.drawn(posterior[..., top : top + side, left : left + side], rng))
    latents = np.stack(crops)
    noise, timesteps = (
        rng.standard_normal(latents.shape, np.float32),
        rng.integers(1, len(CUMULATIVE_ALPHAS), len(crops)),
    )
    mean, deviation = model.statistics["condition_mean"], model.statistics["condition_deviation"]
    draws = np.random.default_rng([_CONDITION_SEED, 2, step]).standard_normal((len(crops), *mean.shape), np.float32)
    conditions, total = mean + deviation * torch.from_numpy(draws), 0.0
    for part in (slice(start, start + at_once) for start in range(0, len(crops), at_once)):
        errors = model.errors(latents[part], noise[part], timesteps[part], conditions[part]).mean(dim=(1, 2))
        loss = errors @ errors.new_tensor(pool.weights[indices[part]]) / len(crops)
        loss.backward()
        total += loss.item()
    return total
