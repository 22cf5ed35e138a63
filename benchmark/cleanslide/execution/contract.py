"""Checks that a detector keeps the contract. Each public method is one property, and each track supplies the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.data.datasets.splits import group_by
from cleanslide.errors import DetectorFailed
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import Plan, TaskContext
from cleanslide.execution.tasks import plan_encoding
from cleanslide.runtime import calls
from cleanslide.runtime.detector import SCORE, Detector
from cleanslide.runtime.features import FeatureRequest
from cleanslide.runtime.fitting import Fit, TrainingData
from cleanslide.runtime.process import Process, Settings

SEED = 42
_TOLERANCE = 1e-3  # A GPU's kernels round differently from call to call.
_Start = Callable[[], AbstractContextManager[Process]]


class CheckFailed(DetectorFailed):
    pass


class NotApplicable(Exception):
    pass


class ContractChecks(ABC):
    direction_check: ClassVar[str]  # The name under which `direction` is reported. It only ever warns.
    direction_advice: ClassVar[str]
    data: TrainingData

    def __init__(self, detector: Detector, context: RunContext, settings: Settings, scratch: Cache) -> None:
        self.detector, self.settings, self.scratch = detector, settings, scratch
        self._fresh: _Start | None = None  # Starts a process that is known to repeat the first one's scores.
        self._model = scratch.root / "model"

    @abstractmethod
    def test_features(self) -> list[FeatureRequest]:
        """Returns the features that `score` needs."""

    @abstractmethod
    def score(self, process: Process, alone: bool = False) -> np.ndarray:
        """Scores the test images. With `alone`, it takes them one at a time and in reverse order."""

    @abstractmethod
    def split_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores of the negatives and of the positives."""

    def imports(self) -> str:
        capabilities = calls.probe(self.detector, self.settings)
        self.fit = Fit.of(self.detector, capabilities, self.data, SEED, self.scratch)
        return "it fits and saves" if capabilities.saves else "it fits" if capabilities.fits else "it has no fit"

    def runs(self) -> str:
        plan, self._requests = Plan(), [*self.test_features(), *self.fit.features(self.scratch)]
        plan_encoding(plan, self._requests)
        for task in plan.tasks.values():
            list(task.run(TaskContext(self.scratch, self.settings)))
        with self._fitted(save=self.fit.capabilities.saves) as process:
            self._scores = self._committed_scores(process)
        return ""

    def rerun(self) -> str:
        return self._repeats(lambda: self._fitted(save=False))

    def save_and_load(self) -> str:
        if not self.fit.capabilities.saves:
            raise NotApplicable("it has no save and load")
        return self._repeats(lambda: self.fit.loaded(self.settings, self._model))

    def order_and_batching(self) -> str:
        """This needs a new process, since one that has seen every image would hide what it kept from them."""
        if self._fresh is None:
            raise NotApplicable("its scores differ even in the same order")
        with self._fresh() as process:
            return check_same(self._scores, self.score(process, alone=True))

    def encoders(self) -> str:
        if not self.detector.encoders:
            raise NotApplicable("it has none")
        with calls.constructed(self.detector, self.settings) as process:
            for (store, ids), *_ in group_by(self._requests, lambda request: request[0].encoder):
                some = ids[:: max(1, len(ids) // 4)].tolist()
                alone = [calls.encode(process, store.encoder, store.images.read(each)[None]) for each in some]
                check_same(np.stack(store.read(some)), np.concatenate(alone), f"encode_{store.encoder}'s outputs")
        return ""

    def direction(self) -> str:
        negatives, positives = self.split_scores(self._scores)
        ranks = [np.searchsorted(np.sort(negatives), positives, side) for side in ("left", "right")]
        if (auroc := float(np.mean(ranks)) / len(negatives)) <= 0.5:
            raise CheckFailed(f"AUROC is only {auroc:.2f} on synthetic slides")
        return f"AUROC {auroc:.2f} on synthetic slides"

    def _committed_scores(self, process: Process) -> np.ndarray:
        scores = self.score(process)
        process.commit(SCORE)
        return scores

    def _repeats(self, start: _Start) -> str:
        with start() as process:
            detail = check_same(self._scores, self._committed_scores(process))
        self._fresh = start
        return detail

    @contextmanager
    def _fitted(self, save: bool) -> Iterator[Process]:
        if not self.fit.capabilities.fits:
            with calls.constructed(self.detector, self.settings) as process:
                yield process
        else:
            with self.fit.fitted(self.settings, self.scratch, self._model if save else None) as (process, _):
                yield process


def check_same(first: np.ndarray, second: np.ndarray, what: str = "scores") -> str:
    if first.shape != second.shape:
        raise CheckFailed(f"{what} have the shapes {first.shape[1:]} and {second.shape[1:]}")
    first, second = first.astype(float), second.astype(float)
    # The tolerance follows the spread of most values. A few inked cells could stretch the range until any noise passed.
    low, middle, high = np.percentile(first, [10, 50, 90])
    gaps, allowed = np.abs(first - second), _TOLERANCE * (high - low + np.abs(first - middle)) + 1e-6 * np.abs(first)
    if (gaps > allowed).any():
        raise CheckFailed(f"{what} differ by up to {gaps.max():.3g}, where most span {high - low:.3g}")
    return f"within {gaps.max():.1g}" if gaps.any() else ""
