"""The tissue in a GrandQC mask. It is a model's output, so it picks pools and is never truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput
from cleanslide.slides import grid
from cleanslide.slides.masks import read_values
from cleanslide.slides.slide import Slide
from cleanslide.userfiles import blaming

_CLEAN, ARTIFACTS, _BACKGROUND = 1, (2, 3, 4, 5, 6), 7  # 0 is a margin that it did not classify.


@dataclass(frozen=True)
class GrandQC:
    entry: Entry
    content: str

    def tissue(self) -> np.ndarray:
        with np.load(self.entry.path / "tissue.npz") as arrays:
            return arrays["tissue"]


def grandqc_cells(path: Path, slide: Slide) -> np.ndarray:
    values = read_values(path)
    if values is None or values.max() > _BACKGROUND:
        raise BadInput(f"{path}: is not a GrandQC mask, of values from 0 to 7. Give the one in 'mask_qc'.")
    grid.check_aspect(path, values.shape, slide)
    return grid.nearest(values, slide)


def read_grandqc(path: Path, slide: Slide, cache: Cache) -> GrandQC:
    def make(draft: Draft) -> None:
        np.savez_compressed(draft.path / "tissue.npz", tissue=np.isin(grandqc_cells(path, slide), (_CLEAN, *ARTIFACTS)))

    with blaming(path):
        content = cache.content_digest([path])
    code = code_digest("slides", libraries=("pillow",))
    return GrandQC(cache.entry("truth", "grandqc", code, content, slide.levels[0], slide.size_px).ensure(make), content)
