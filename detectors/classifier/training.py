"""Balanced batches, a rate that halves on a plateau, early stopping, and a fit that resumes as if never stopped."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CHECKPOINT_S = 60

ToTensor = Callable[[Any], torch.Tensor]


@dataclass(frozen=True)
class Schedule:
    rate: float
    epochs: int
    batch: int
    patience: int
    plateau: int

    def __post_init__(self) -> None:
        if self.batch % 2 or min(self.batch, self.epochs, self.patience, self.plateau, self.rate) <= 0:
            raise ValueError("batch must be even, and it, rate, epochs, patience and plateau above 0")


def balanced_batches(labels: np.ndarray, batch: int, rng: np.random.Generator) -> np.ndarray:
    """An epoch, a row a batch: as many patches as there are, half from each side. The smaller side repeats."""
    steps, halves = math.ceil(len(labels) / batch), []
    for side in (np.flatnonzero(labels == label) for label in (0, 1)):
        rounds = [rng.permutation(side) for _ in range(math.ceil(steps * batch / 2 / len(side)))]
        halves.append(np.concatenate(rounds)[: steps * batch // 2].reshape(steps, -1))
    return np.hstack(halves)


@torch.no_grad()
def validation_loss(network: nn.Module, patches: Any, tensor: ToTensor, batch: int) -> float:
    """Each side counts alike, as in training."""
    network.eval()
    weights, total = 0.5 / np.bincount(patches.labels), 0.0
    for start in range(0, len(patches), batch):
        labels, logits = patches.labels[start : start + batch], network(tensor(patches[start : start + batch]))
        total += float(_losses(logits, labels).cpu().numpy() @ weights[labels])
    return total


def _losses(logits: torch.Tensor, labels: np.ndarray) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(logits[:, 0], logits.new_tensor(labels), reduction="none")


def fit(network: nn.Module, train: Any, validation: Any, tensor: ToTensor, schedule: Schedule, seed: int) -> list[dict]:
    """Leaves the network as it was at its lowest validation loss. Returns each epoch's rate and that loss."""
    optimiser = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], schedule.rate, eps=1e-7)
    file, saved_at = Path(train.checkpoints, "fit.pt"), time.monotonic()
    state: dict[str, Any] = {"history": [], "step": 0, "best": None}
    if file.exists():
        state = torch.load(file, "cpu", weights_only=True)
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
    history = state["history"]
    while len(history) < schedule.epochs and _stale_epochs(history) < schedule.patience:
        network.train()
        rng = np.random.default_rng([seed, len(history)])
        batches = balanced_batches(train.labels, schedule.batch, rng)
        dropout_seeds = rng.integers(2**62, size=len(batches))
        for step in range(state["step"], len(batches)):
            if time.monotonic() - saved_at >= CHECKPOINT_S:
                now = {"step": step, "network": network.state_dict(), "optimiser": optimiser.state_dict()}
                torch.save(state | now, partial := file.with_suffix(".partial"))
                partial.replace(file)
                saved_at = time.monotonic()
            torch.manual_seed(int(dropout_seeds[step]))
            optimiser.zero_grad()
            _losses(network(tensor(train[batches[step]])), train.labels[batches[step]]).mean().backward()
            optimiser.step()
        (group,), state["step"] = optimiser.param_groups, 0
        history.append({"rate": group["lr"], "loss": validation_loss(network, validation, tensor, schedule.batch)})
        print(f"Epoch {len(history)}: {history[-1]}", flush=True)
        if not (stale := _stale_epochs(history)):
            state["best"] = copy.deepcopy(network.state_dict())
        elif stale % schedule.plateau == 0:
            group["lr"] /= 2
    network.load_state_dict(state["best"])
    return history


def _stale_epochs(history: list[dict]) -> int:
    losses = np.nan_to_num([epoch["loss"] for epoch in history], nan=np.inf)
    return len(history) - 1 - int(losses.argmin()) if history else 0
