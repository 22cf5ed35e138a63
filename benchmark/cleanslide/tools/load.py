"""`load_dataset` gives a notebook what a run gives a detector, and the truth that it is judged by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.artifact.cohort import Cohort, open_cohort
from cleanslide.artifact.plan import lay_out
from cleanslide.artifact.pools.layout import RANKED, Layout, cells_of
from cleanslide.artifact.pools.pool import build_pool
from cleanslide.artifact.pools.records import check_masks, read_pool_spec
from cleanslide.artifact.protocol import DEFAULT_POOL
from cleanslide.artifact.study import ArtifactStudy, artifact_study
from cleanslide.data.constants import WINDOW_CELLS
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.slides.frame import Frame
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.results.study import choose_study
from cleanslide.runtime.manifest import Manifest
from cleanslide.userfiles import as_bad_input


@dataclass(frozen=True)
class Window:
    """A window or a patch of 1,024 µm, whose top left corner is at `x` and `y`, in pixels at 10x."""

    slide: str
    x: int
    y: int
    _slide: LabelledSlide = field(repr=False)
    _classes: Sequence[str] = field(repr=False)
    _frame: Frame = field(repr=False)

    @property
    def cells(self) -> tuple[slice, slice]:
        """Its rows and columns in a slide's truth or score map."""
        return cells_of((self.x, self.y))

    def pixels(self) -> np.ndarray:
        return self._frame.window(self._slide.pixels, (self.x, self.y))

    def mask(self) -> np.ndarray:
        """Returns its part of the slide's truth, (128, 128)."""
        mask = self._slide.truth.mask(self._classes)[self.cells]
        return np.pad(mask, [(0, WINDOW_CELLS - side) for side in mask.shape], constant_values=255)


@dataclass(frozen=True)
class LoadedDataset:
    name: str
    classes: list[str]  # The artifact types.
    folds: dict[str, str]  # By slide.
    _cohort: Cohort = field(repr=False)
    _study: ArtifactStudy = field(repr=False)
    _frame: Frame = field(repr=False)

    def windows(self, slide: str) -> list[Window]:
        """Returns the windows that are scored."""
        layout = self._layout(slide)
        return [Window(slide, x, y, layout.slide, self.classes, self._frame) for x, y in layout.windows]

    def truth(self, slide: str) -> np.ndarray:
        """Returns uint8 for each 8 µm cell: 0 is clean, k + 1 is `classes[k]`, and 255 is not reviewed."""
        return self._layout(slide).slide.truth.mask(self.classes)

    def ranked(self, slide: str) -> np.ndarray:
        """Returns the cells that the metrics count."""
        return self._layout(slide).region(RANKED)

    def pool(self, fold: str, pool: str = DEFAULT_POOL, supervised: bool = False) -> list[Window]:
        """Returns the patches that a detector is fitted on before it scores `fold`. They are not shuffled."""
        _check_known("fold", fold, sorted({*self.folds.values()}))
        _check_known("pool", pool, [*self._study.pool_rules])
        check_masks(pool, self._study, self._cohort.listing)
        spec = read_pool_spec(pool, self._study, self._cohort).for_detector(supervised, self._frame, self.classes)
        return [
            Window(share.slide.name, x, y, share.slide, self.classes, self._frame)
            for share in build_pool(spec, self._cohort.training(fold)).shares
            for x, y in share.patches
        ]

    def _layout(self, slide: str) -> Layout:
        _check_known("slide", slide, [*self.folds])
        return self._cohort.layouts[slide]


def _check_known(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise BadInput(f"There is no {kind} '{name}'. The {kind}s are {', '.join(known)}.")


def load_dataset(
    dataset: str | Path, *, protocol: str | None = None, mpp: float = 1, context_um: float = 0, **options: Any
) -> LoadedDataset:
    """`mpp` and `context_um` are as in a detector's manifest."""
    study, problems = artifact_study(choose_study(None, dataset, protocol=protocol)), Problems()
    with as_bad_input("options"):
        Manifest(name="notebook", mpp=mpp, context_um=context_um)
    with run_context(options) as context:
        cohort = open_cohort(read_listing(dataset, Path(), context.store, problems), study.protocol, context, problems)
        lay_out([cohort], context, with_pools=True)
    folds = {slide.name: slide.fold for slide in cohort.dataset.slides}
    return LoadedDataset(cohort.dataset.name, cohort.dataset.types, folds, cohort, study, Frame(mpp, context_um))
