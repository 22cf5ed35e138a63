"""The small generated slides on which `validate` checks an artifact detector."""

from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.inputs import Inputs
from cleanslide.artifact.maps.scoring import on_cells, whole_slide_maps, window_seed
from cleanslide.artifact.pools.layout import annotated_patches, cells_of, pool_patches, scoring_windows
from cleanslide.artifact.pools.pool import Pool, SlidePool
from cleanslide.cache.store import Cache
from cleanslide.data.datasets.dataset import open_dataset
from cleanslide.data.datasets.listing import read_listing
from cleanslide.errors import Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.contract import SEED, ContractChecks
from cleanslide.execution.slides import generated
from cleanslide.runtime import calls
from cleanslide.runtime.batches import batches
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.process import Process, Settings


class ArtifactChecks(ContractChecks):
    data: Pool
    direction_check = "ink above tissue"
    direction_advice = (
        "Higher must mean more anomalous, so negate the scores if they are inverted. "
        "A detector that is not meant to find ink can ignore this."
    )

    def __init__(self, detector: Detector, context: RunContext, settings: Settings, scratch: Cache) -> None:
        super().__init__(detector, context, settings, scratch)
        listing = read_listing(Path(__file__).with_name("sample_slides"), Path(), context.cache, Problems())
        dataset = open_dataset(generated(listing, context, Problems()), context.cache, Problems())
        clean, self._inked, marked = dataset.slides
        self.data = Pool((SlidePool(clean, tuple(pool_patches(clean.truth.tissue(), clean.truth.touched())), 1.0),))
        if detector.manifest.supervised:
            patches = tuple(annotated_patches(marked.truth.tissue(), marked))
            self.data = Pool((*self.data.shares, SlidePool(marked, patches, 1.0, len(patches))), 0, (*dataset.types,))
        self._windows, self._inputs = scoring_windows(self._inked.truth.tissue()), Inputs(detector, "score", scratch)

    def test_features(self) -> list[FeatureRequest]:
        return self._inputs.requests([(self._inked, self._windows)])

    def score(self, process: Process, alone: bool = False) -> np.ndarray:
        """Returns (windows, types, cells, cells)."""
        if self.fit.capabilities.whole_slide:
            if alone:  # Another slide comes first, which shows anything that is kept from it.
                whole_slide_maps(process, self.data.shares[0].slide, SEED)
            maps = np.stack([*whole_slide_maps(process, self._inked, SEED)])
            return np.stack([maps[:, *cells_of(window)] for window in self._windows])
        scores, size = list[np.ndarray](), 1 if alone else self._inputs.at_once(len(self._windows))
        for corners in batches(self._windows[::-1] if alone else self._windows, size):
            seeds = [window_seed(SEED, self._inked.identity, corner) for corner in corners]
            windows = self._inputs.windows([(self._inked, corner) for corner in corners])
            scores += (np.stack([*map(on_cells, maps)]) for maps in calls.score(process, windows, seeds))
        return np.stack(scores[::-1] if alone else scores)

    def split_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth = self._inked.truth
        tissue, ink = (
            np.stack([cells[cells_of(window)] for window in self._windows])
            for cells in (truth.tissue() & ~truth.touched(), truth.is_artifact())
        )
        return scores.max(axis=1)[tissue], scores.max(axis=1)[ink]
