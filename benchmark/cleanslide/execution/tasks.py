"""The detector's work in every track: encoding, fitting and scoring, as tasks, and how they depend on each other."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache as once
from itertools import chain
from math import ceil
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.datasets.splits import group_by
from cleanslide.execution.plan import EntryTask, FeatureSizes, Plan, Task, TaskContext
from cleanslide.runtime import calls
from cleanslide.runtime.batches import batches
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.features import FeatureRequest, encode_missing
from cleanslide.runtime.fitting import Fit


@dataclass(frozen=True)
class Encode(Task):
    requests: tuple[FeatureRequest, ...]  # All of one encoder.

    @property
    def stage(self) -> str:
        return self.requests[0][0].images.stage

    @property
    def drives(self) -> Detector:
        return self.requests[0][0].detector

    @property
    def key(self) -> str:
        return digest([(store.folder.name, hashlib.sha256(ids.tobytes()).hexdigest()) for store, ids in self.requests])

    def done(self) -> bool:
        return not any(store.missing(ids).size for store, ids in self.requests)

    def run(self, context: TaskContext) -> Iterator[float]:
        parts = [*batches(self.requests, len(self.requests) if self.requests[0][0].images.mixed else 1)]
        with ExitStack() as running:
            start = once(lambda: running.enter_context(calls.constructed(self.drives, context.settings)))
            for number, part in enumerate(parts):
                yield from ((number + share) / len(parts) for share in encode_missing(part, start))

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        return sum(len(store.missing(ids)) * sizes.get(store.folder.name, 0) for store, ids in self.requests)


@dataclass(frozen=True)
class FitModel(EntryTask):
    stage = "Fitting"
    fit: Fit

    @property
    def drives(self) -> Detector:
        return self.fit.detector

    def make(self, draft: Draft, context: TaskContext) -> None:
        self.fit.save(draft, context.settings, context.cache)

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        """A model is taken to be as large as the features that it is fitted on, which is right for `knn`."""
        return sum(len(ids) * sizes.get(store.folder.name, 0) for store, ids in self.fit.features(self.drives.cache))


@dataclass(frozen=True)
class ScoreTask(Task):
    stage = "Scoring"
    fit: Fit

    @property
    def drives(self) -> Detector:
        return self.fit.detector

    @abstractmethod
    def features(self, cache: Cache) -> list[FeatureRequest]:
        """Returns the features of the images that it scores."""


def plan_encoding(plan: Plan, requests: Iterable[FeatureRequest]) -> dict[Path, str]:
    """Adds tasks that encode each requested image once. Returns the task that fills each store's folder."""
    merged = [
        (same[0][0], np.unique(np.concatenate([ids for _, ids in same])))
        for same in group_by(requests, lambda request: request[0].folder)
    ]
    tasks: dict[Path, str] = {}
    # The order of the folders' digests says nothing about a slide's class or fold.
    merged.sort(key=lambda request: request[0].folder)
    for group in group_by(merged, lambda request: request[0].detector.stages[f"encode_{request[0].encoder}"].key):
        # A store comes after the one whose rows it shares, in the same task.
        families = group_by(
            sorted(group, key=lambda each: bool(each[0].base)), lambda each: (each[0].base or each[0]).folder
        )
        count = ceil(len(families) / group[0][0].images.sets_per_task)
        for part in ([*chain(*families[first::count])] for first in range(count)):
            tasks |= dict.fromkeys((store.folder for store, _ in part), plan.add(Encode(tuple(part))))
    return tasks


def plan_scoring(plan: Plan, tasks: Sequence[ScoreTask], cache: Cache) -> None:
    """Adds the scoring tasks, after the encoding and fitting that they need."""
    wanted = [(task, task.fit.features(cache), task.features(cache)) for task in tasks]
    encodes = plan_encoding(plan, (request for _, fitted, scored in wanted for request in (*fitted, *scored)))
    for task, fitted, scored in wanted:
        needs = [encodes[store.folder] for store, _ in fitted]
        if task.fit.capabilities.saves and task.fit.data:
            needs = [plan.add(FitModel(task.fit.entry, task.fit), needs)]
        plan.add(task, [*needs, *(encodes[store.folder] for store, _ in scored)])
