"""The supervised baseline: a small U-Net with a map for each of five types."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from examples import MARGIN_CELLS, UNKNOWN, Examples
from injector import KINDS
from network import UNet

BATCH, RATE, STEPS_A_PATCH = 16, 5e-3, 10


class Detector:
    def __init__(self, steps: int, patches: int) -> None:
        self.steps, self.patches = steps, patches
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False

    def new_network(self) -> UNet:
        return UNet(1 + len(KINDS)).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def logits(self, pixels: np.ndarray) -> torch.Tensor:
        return self.network(torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).float())

    def fit(self, pool: Any, seed: int) -> None:
        torch.manual_seed(seed)
        self.network, examples, rng = self.new_network(), Examples(pool, self.patches), np.random.default_rng(seed)
        steps = max(4, min(self.steps, STEPS_A_PATCH * len(pool)))
        optimiser = torch.optim.AdamW(self.network.parameters(), RATE, weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=steps, pct_start=0.15)
        for _ in range(steps):
            crops, masks = examples.batch(BATCH, rng)
            loss = loss_of(self.logits(crops), torch.from_numpy(masks).to(self.device).long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        self.network.eval()

    @torch.no_grad()
    def score(self, windows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Each type's map is the log odds of any artifact, less that type's distance from the likeliest type."""
        inner = slice(MARGIN_CELLS, -MARGIN_CELLS)
        logits = torch.cat([self.logits(window[None]) for window in windows])
        for _ in range(2):  # Single cells are noisy.
            logits = torch.nn.functional.avg_pool2d(logits, 3, 1, 1)
        clean, types = logits[:, :1, inner, inner], logits[:, 1:, inner, inner]
        return (types - types.amax(1, keepdim=True) + types.logsumexp(1, keepdim=True) - clean).cpu().numpy()

    def save(self, folder: Path) -> None:
        np.savez(folder / "unet.npz", **{name: each.cpu().numpy() for name, each in self.network.state_dict().items()})

    def load(self, folder: Path) -> None:
        self.network = self.new_network().eval()
        with np.load(folder / "unet.npz") as saved:
            self.network.load_state_dict({name: torch.from_numpy(each) for name, each in saved.items()})


def loss_of(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, in which an artifact's cells count for more the fewer of them its crop has."""
    marked = (masks > 0) & (masks != UNKNOWN)
    weights = torch.where(marked, (600 / marked.sum((1, 2), keepdim=True).clamp(min=30)).sqrt(), 1.0)
    losses = torch.nn.functional.cross_entropy(logits, masks, ignore_index=UNKNOWN, reduction="none")
    return (losses * weights).mean()
