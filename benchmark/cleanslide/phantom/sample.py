"""The one window on which faster arithmetic is checked against float32."""

from dataclasses import asdict

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.phantom.cohort import Recipe, draw_slide
from cleanslide.phantom.scanning import generated_entry
from cleanslide.protocol import WINDOW_PX

_RECIPE = Recipe("sample", "lung", ("fold", "focus"), 0, 1536, 1536)
_MIDDLE = np.s_[256 : 256 + WINDOW_PX, 256 : 256 + WINDOW_PX]


def sample_window(cache: Cache) -> np.ndarray:
    entry = generated_entry({"sample": asdict(_RECIPE)}, cache)
    entry.ensure(lambda draft: np.save(draft.path / "pixels.npy", draw_slide(_RECIPE)[0][_MIDDLE]))
    return np.load(entry.path / "pixels.npy")
