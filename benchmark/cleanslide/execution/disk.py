"""Estimates the disk space that a plan needs, for the check before each long step and for dry runs."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from cleanslide.cache.store import Draft, Entry
from cleanslide.data.datasets.splits import group_by
from cleanslide.errors import TaskFailed
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import EntryTask, FeatureSizes, Plan, Task, TaskContext, complete
from cleanslide.execution.tasks import Encode, FitModel
from cleanslide.runtime import calls
from cleanslide.runtime.features import FeatureStore

_SMALL_FILES_BYTES = 50_000
_AMPLE_BYTES_PER_PIXEL = 16


@dataclass(frozen=True)
class StageForecast:
    stage: str
    tasks: int
    cached: int  # Tasks that are done, or are not needed because what follows them is done.
    on_gpu: int
    disk_bytes: int


@dataclass(frozen=True)
class Forecast:
    stages: list[StageForecast]
    cache: Path
    free_bytes: int
    notes: list[str]

    @property
    def disk_bytes(self) -> int:
        return sum(stage.disk_bytes for stage in self.stages)


@dataclass(frozen=True)
class _MeasureFeatures(EntryTask):
    stage = "Sizing encoders"
    store: FeatureStore

    def make(self, draft: Draft, context: TaskContext) -> None:
        glass = np.full((1, self.store.images.side_px, self.store.images.side_px, 3), 243, np.uint8)
        with calls.constructed(replace(self.store.detector, device="cpu"), context.settings) as process:
            draft.facts["bytes"] = calls.encode(process, self.store.encoder, glass).nbytes


def check_free(folder: Path, needed: int, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise TaskFailed(f"{folder}: about {decimal(needed)} are needed, and {decimal(free)} are free. {advice}")


def check_disk(plan: Plan, context: RunContext) -> None:
    """Models are not counted, because their size is only a guess and no run should be refused for that."""
    tasks = [task for key in plan.pending() if not isinstance(task := plan.tasks[key], FitModel)]
    ample = {store.folder.name: _AMPLE_BYTES_PER_PIXEL * store.images.side_px**2 for store in _stores(tasks)}
    # Starting an encoder takes seconds, so the true size of its features is measured only if it could matter.
    if _bytes(tasks, ample) > shutil.disk_usage(context.cache.root).free:
        advice = "Run `cleanslide cache --prune`, or set CLEANSLIDE_CACHE to a larger disk."
        check_free(context.cache.root, _bytes(tasks, _feature_sizes(tasks, context)[0]), advice)


def run_checked(plan: Plan, context: RunContext) -> None:
    """Checks that the disk has room, and then runs a plan that must succeed as a whole."""
    check_disk(plan, context)
    complete(context.executor, plan)


def forecast(plans: Sequence[Plan], notes: list[str], context: RunContext) -> Forecast:
    sizes, failed = _feature_sizes([task for plan in plans for task in plan.tasks.values()], context)
    notes = notes + [
        f"{label} could not encode a tile here, so its features and models are not counted." for label in failed
    ]
    stages = []
    for plan in plans:
        pending = plan.pending()
        for group in group_by(plan.tasks.items(), lambda item: item[1].stage):
            left = [task for key, task in group if key in pending]
            counts = len(group), len(group) - len(left), sum(task.wants_gpu for task in left)
            stages.append(StageForecast(group[0][1].stage, *counts, _bytes(left, sizes)))
    return Forecast(stages, context.cache.root, shutil.disk_usage(context.cache.root).free, notes)


def _bytes(tasks: Iterable[Task], sizes: FeatureSizes) -> int:
    return sum(_SMALL_FILES_BYTES + task.disk_bytes(sizes) for task in tasks)


def _stores(tasks: Iterable[Task]) -> list[FeatureStore]:
    return [store for task in tasks if isinstance(task, Encode) for store, _ in task.requests]


def _feature_sizes(tasks: Iterable[Task], context: RunContext) -> tuple[FeatureSizes, list[str]]:
    """Gives each encoder one blank image on this machine's CPU. Also returns the detectors for which that failed."""
    plan, entries = Plan(), {}
    for store in _stores(tasks):
        stage = store.detector.stages[f"encode_{store.encoder}"]
        entry = entries[store.folder.name] = Entry(context.cache.place("sizes", stage.key, store.images.side_px))
        plan.add(_MeasureFeatures(entry, store), goal=store.detector.submission.label)
    failed = [*context.local.execute(plan)]
    return {name: entry.facts["bytes"] for name, entry in entries.items() if entry.done}, failed
