"""The six small generated slides on which `validate` checks a classifier."""

from pathlib import Path

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.data.datasets.listing import find_listing
from cleanslide.errors import Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.contract import SEED, ContractChecks
from cleanslide.execution.disk import run_checked
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.process import Process, Settings
from cleanslide.tumor.patches.dataset import open_patches
from cleanslide.tumor.patches.serving import TrainValSets, patch_features, score_patches
from cleanslide.tumor.protocol import NORMAL, SPLITS, Patching
from cleanslide.tumor.study import TumorStudy

_EXPERIMENT = 2
_PATCHING = Patching(size_px=64, per_class=48, test_per_class=12)


class TumorChecks(ContractChecks):
    direction_check = "tumour above normal"
    direction_advice = (
        "Higher must mean more like tumour, so negate the scores if they are inverted. "
        "A classifier that learns slowly may need more patches than this check has."
    )

    def __init__(self, detector: Detector, context: RunContext, settings: Settings, scratch: Cache) -> None:
        super().__init__(detector, context, settings, scratch)
        listing = find_listing(Path(__file__).with_name("sample_slides"), Path(), context.cache, Problems())
        extraction, dataset = open_patches(listing, TumorStudy(dataset=listing.name, patches=_PATCHING), context)
        run_checked(extraction, context)
        train, validation, self._test = (dataset.sets(split, _EXPERIMENT) for split in SPLITS)
        self.data = TrainValSets(train, validation)

    def test_features(self) -> list[FeatureRequest]:
        return patch_features(self.detector, "score", self._test, self.scratch)

    def score(self, process: Process, alone: bool = False) -> np.ndarray:
        return score_patches(process, self._test, SEED, self.scratch, alone)

    def split_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tumor = np.repeat([each.kind != NORMAL for each in self._test], [each.count for each in self._test])
        return scores[~tumor], scores[tumor]
