"""Puts a classifier through the contract, on six small generated slides."""

from pathlib import Path

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.process import Process, Settings
from cleanslide.errors import Problems
from cleanslide.patches.serving import Lessons, LessonServer, encode_lots, encoded_entry, score_lots
from cleanslide.runs.options import Workshop
from cleanslide.runs.tumor.stock import open_stock
from cleanslide.slides.listing import find_listing
from cleanslide.submissions.exercise import SEED, Differs, Exercise, NotApplicable, auroc_of, same
from cleanslide.tumor_protocol import NORMAL, SPLITS, Patching
from cleanslide.verdicts.tumor_study import TumorDesign, TumorStudy

_FOLDER = Path(__file__).with_name("specimen_nodes")
_EXPERIMENT = 2
_PATCHING = Patching(size_px=64, per_class=48, test_per_class=12)


class TumorExercise(Exercise):
    advice = "tumour above normal"

    def __init__(self, detector: Detector, shop: Workshop, settings: Settings, scratch: Cache) -> None:
        super().__init__(detector, settings, scratch)
        study = TumorStudy(TumorDesign(dataset=str(_FOLDER), patches=_PATCHING), Path(), None)
        stock = open_stock(find_listing(_FOLDER, Path(), shop.cache, Problems()), study, shop)
        self._train, self._validation, self._test = (stock.lots(split, _EXPERIMENT) for split in SPLITS)

    def _fit_for(self, abilities: calls.Abilities) -> Fit[Lessons]:
        lessons = Lessons(self._train, self._validation) if abilities.fits else None
        return Fit.of(self._detector, abilities, lessons, SEED, self._scratch, LessonServer)

    def _encode(self) -> None:
        if not self._detector.encoders:
            return
        with calls.constructed(self._detector, self._settings) as process:
            lots = *self._train, *self._validation, *self._test
            for name in self._detector.encoders:
                entries = {lot: encoded_entry(self._detector, name, lot, self._scratch) for lot in lots}
                encode_lots(lambda: process, name, entries)

    def _score(self, process: Process, alone: bool = False) -> np.ndarray:
        return score_lots(process, self._test, SEED, self._scratch, alone)

    def encoders(self) -> str:
        patches = np.stack([lot.pixels.read(row) for lot in self._test for row in range(3)])
        if not self._detector.encoders:
            raise NotApplicable("it has none")
        with calls.constructed(self._detector, self._settings) as process:
            for name in self._detector.encoders:
                alone = [calls.encode(process, name, patch[None]) for patch in patches[::-1]]
                same(calls.encode(process, name, patches), np.concatenate(alone[::-1]), f"encode_{name}'s outputs")
        return ""

    def sense(self) -> str:
        tumor = np.repeat([lot.kind != NORMAL for lot in self._test], [lot.count for lot in self._test])
        if (auroc := auroc_of(self._scores[~tumor], self._scores[tumor])) <= 0.5:
            raise Differs(f"tumour does not score above normal tissue: AUC {auroc:.2f}")
        return f"AUC {auroc:.2f} on synthetic slides"
