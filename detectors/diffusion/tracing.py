"""Passes one noised window through several fits, and measures how far apart their blocks' outputs are."""

from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from denoiser import Denoiser


def compare(
    model: Denoiser, folders: list[Path], tiles: np.ndarray, timestep: int, seed: int
) -> tuple[np.ndarray, ...]:
    """Each fit's mean error; and (fits, fits, blocks), the length of two outputs' difference over their mean length."""
    blocks, outputs = model.blocks, list[torch.Tensor]()
    hooks = [block.register_forward_hook(lambda _, __, output: outputs.append(output)) for block in blocks]
    try:
        errors = []
        for folder in folders:
            model.load(folder)
            errors.append(model.error_maps([tiles], timestep, [seed]).mean())
    finally:
        for hook in hooks:
            hook.remove()
    differences = np.zeros((len(folders), len(folders), len(blocks)))
    for one, other in combinations(range(len(folders)), 2):
        for block in range(len(blocks)):
            first, second = (outputs[fit * len(blocks) + block] for fit in (one, other))
            apart = 2 * (first - second).norm() / (first.norm() + second.norm())
            differences[one, other, block] = differences[other, one, block] = apart.item()
    return np.array(errors), differences
