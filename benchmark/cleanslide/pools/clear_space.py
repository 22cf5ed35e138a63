"""How much of a pool is clear space: it needs no labels, and false positives follow it."""

import cv2
import numpy as np

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.pools.boxes import distinct_tiles, tiles_of
from cleanslide.pools.layout import Layout
from cleanslide.protocol import CLEAR_SPACE_OD, POOL_STRIDE_PX, TISSUE_METHODS

_DENSITY = -np.log10(np.maximum(np.arange(256), 1) / 255).astype(np.float32)


def clear_share(pixels: np.ndarray) -> float:
    """The share of 4 x 4 blocks whose optical density, summed over R, G and B, is that of glass."""
    blocks: np.ndarray = cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return float((_DENSITY[blocks].sum(axis=2) < CLEAR_SPACE_OD).mean())


def clear_space_entry(layout: Layout, cache: Cache) -> Entry:
    return cache.entry("clear-space", layout.entry.key)


def measure_clear_space(layout: Layout, draft: Draft) -> None:
    """For each tissue method, the sum of its patches' shares. Patches overlap, so each quarter is read once."""
    patches = [patch for method in TISSUE_METHODS for patch in layout.patches(method)]
    quarters = distinct_tiles(patches, POOL_STRIDE_PX)
    shares = {corner: clear_share(layout.slide.pixels.square(corner, POOL_STRIDE_PX)) for corner in quarters}
    for method in TISSUE_METHODS:
        means = [
            np.mean([shares[tile] for tile in tiles_of(patch, POOL_STRIDE_PX)]) for patch in layout.patches(method)
        ]
        draft.facts[method] = float(sum(means))
