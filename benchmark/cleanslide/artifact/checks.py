"""The two small generated slides on which `validate` checks an artifact detector."""

from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.scoring import Inputs, on_cells, window_seed
from cleanslide.artifact.pools.layout import cells_of, pool_patches, scoring_windows
from cleanslide.artifact.pools.pool import Pool, SlidePool
from cleanslide.cache.store import Cache
from cleanslide.data.datasets.dataset import open_dataset
from cleanslide.data.datasets.listing import read_listing
from cleanslide.errors import Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.contract import SEED, ContractChecks
from cleanslide.execution.slides import generated
from cleanslide.runtime import calls
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.process import Process, Settings


class ArtifactChecks(ContractChecks):
    direction_check = "ink above tissue"
    direction_advice = (
        "Higher must mean more anomalous, so negate the scores if they are inverted. "
        "A detector that is not meant to find ink can ignore this."
    )

    def __init__(self, detector: Detector, context: RunContext, settings: Settings, scratch: Cache) -> None:
        super().__init__(detector, context, settings, scratch)
        listing = read_listing(Path(__file__).with_name("sample_slides"), Path(), context.cache, Problems())
        clean, self._inked = open_dataset(generated(listing, context, Problems()), context.cache, Problems()).slides
        self.data = Pool((SlidePool(clean, tuple(pool_patches(clean.truth.tissue(), clean.truth.touched())), 1.0),))
        self._windows, self._inputs = scoring_windows(self._inked.truth.tissue()), Inputs(detector, "score", scratch)

    def test_features(self) -> list[FeatureRequest]:
        return self._inputs.requests([(self._inked, self._windows)])

    def score(self, process: Process, alone: bool = False) -> np.ndarray:
        scores: list[np.ndarray] = []
        for corners in ([corner] for corner in reversed(self._windows)) if alone else [self._windows]:
            seeds = [window_seed(SEED, self._inked.identity, corner) for corner in corners]
            windows = self._inputs.windows([(self._inked, corner) for corner in corners])
            scores += map(on_cells, calls.score(process, windows, seeds))
        return np.stack(scores[::-1] if alone else scores)

    def split_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tissue, ink = (
            np.stack([cells[cells_of(window)] for window in self._windows])
            for cells in (self._inked.truth.tissue(), self._inked.truth.labels() > 0)
        )
        return scores[tissue & ~ink], scores[ink]
