"""Optical density: how much of some pixels is clear, and the stain of the rest."""

import numpy as np

from cleanslide.protocol import CLEAR_SPACE_OD

DENSITY = -np.log10(np.maximum(np.arange(256), 1) / 255).astype(np.float32)


def clear_share(pixels: np.ndarray) -> float:
    """The share of reduced pixels whose optical density, summed over R, G and B, is that of glass."""
    return float((DENSITY[pixels].sum(axis=-1) < CLEAR_SPACE_OD).mean())


def mean_stain(pixels: np.ndarray) -> list[float] | None:
    """In R, G and B, over what is not clear."""
    density = DENSITY[pixels.reshape(-1, 3)]
    stained = density[density.sum(axis=1) >= CLEAR_SPACE_OD]
    return stained.mean(axis=0, dtype=float).tolist() if len(stained) else None
