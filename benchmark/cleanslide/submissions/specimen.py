"""The two small generated slides on which a detector is validated."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection.inputs import Place
from cleanslide.errors import Problems
from cleanslide.phantom.cohort import read_recipes
from cleanslide.pools.boxes import cells_of, pool_patches, scoring_windows
from cleanslide.pools.pool import Pool, Share
from cleanslide.protocol import Protocol
from cleanslide.runs.plan import Context
from cleanslide.runs.preparing import generation_plan
from cleanslide.slides.dataset import open_dataset
from cleanslide.slides.listing import read_listing

_FOLDER = Path(__file__).with_name("specimen_slides")


@dataclass(frozen=True)
class Specimen:
    pool: Pool
    windows: list[Place]
    ink: np.ndarray  # (windows, 128, 128)
    clean: np.ndarray


def specimen(context: Context) -> Specimen:
    cache: Cache = context.cache
    listing, recipes = read_recipes(read_listing(_FOLDER, Path(), cache, Problems()), cache)
    for task in generation_plan(recipes, cache).tasks.values():
        list(task.run(context))
    clean, inked = open_dataset(listing, Protocol(), cache, Problems()).slides
    patches = pool_patches(clean.truth.tissue(), clean.truth.touched())
    tissue, ink = inked.truth.tissue(), inked.truth.labels() > 0
    windows = scoring_windows(tissue)

    def in_windows(cells: np.ndarray) -> np.ndarray:
        return np.stack([cells[cells_of(window)] for window in windows])

    pool = Pool((Share(clean, tuple(patches), 1.0),))
    return Specimen(pool, [(inked, window) for window in windows], in_windows(ink), in_windows(tissue & ~ink))
