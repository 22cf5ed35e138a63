"""`debug` runs one fold in the caller's own process, where a debugger or profiler can see it. It keeps nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.artifact.metrics import METRICS, CellSample
from cleanslide.artifact.plan import plan_trials
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import artifact_study
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import LoadedArm, load_detectors, plain_params
from cleanslide.execution.context import run_context
from cleanslide.execution.plan import TaskContext
from cleanslide.results.run import RunRequest
from cleanslide.results.study import choose_study
from cleanslide.results.table import number
from cleanslide.runtime.calls import probe


@dataclass(frozen=True)
class FoldTrial:
    arm: str
    fold: str
    metrics: dict[str, float | None]
    maps: dict[str, np.ndarray] = field(repr=False)  # By slide, as in `Report.maps`.

    def __str__(self) -> str:
        names = ["auroc", *(name for name in self.metrics if name.startswith("sensitivity_at_5pct_fp."))]
        shown = (f"  {METRICS.label(name)}: {number(self.metrics[name])}" for name in names)
        return "\n".join([f"{self.arm} on fold {self.fold}. No result was written.", *shown])


def debug(
    study: str | Path | None = None,
    *,
    detector: str | Path,
    dataset: str | Path | None = None,
    fold: str | None = None,
    pool: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> FoldTrial:
    """Encodes, fits and scores anew, with no container or time limit. The detector's errors are raised as they are."""
    request = RunRequest(detector, plain_params(params), [] if seed is None else [seed], [pool] if pool else [])
    with run_context(options | {"runtime": "process"}) as context, context.cache.temporary() as scratch:
        run, problems = ArtifactRun(artifact_study(choose_study(study, dataset)), context), Problems()
        here = TaskContext(scratch, replace(context.task_context.settings, own_process=True))
        run.choose_arms(request, problems)
        run.arms = [replace(arm, seeds=arm.seeds[:1]) for arm in run.arms[:1]]
        found = load_detectors(run.arms, "artifact", context, problems)
        run.read_listings(problems)
        problems.raise_any()
        (arm,) = run.arms
        run.loaded = [LoadedArm(arm, found[arm.name], probe(found[arm.name], here.settings))]
        run.open_data(problems)
        problems.raise_any()
        folds = {name.casefold(): name for name in run.cohorts[arm.test_on].dataset.folds}
        if not (chosen := folds.get((fold or min(folds)).casefold())):
            raise BadInput(f"--fold {fold}: unknown. The folds are {', '.join(folds.values())}.")
        run.prepare()
        plan, (trial,) = plan_trials(run.loaded, run.cohorts, run.specs, scratch, [chosen])
        for task in (plan.tasks[key] for key in plan.pending()):
            if context.options.progress:
                context.options.progress(task.stage, 0, 1)
            list(task.run(here))
        (evaluation,), protocol = trial.evaluations, trial.cohort.protocol_record
        sample = CellSample.resampled(evaluation.records()[1], protocol.name, 0, protocol.allowed_types)
        metrics = {name: each.estimate().value for name, each in METRICS.resample(sample).items()}
        return FoldTrial(
            arm.name, chosen, metrics, {each.layout.slide.name: np.load(each.file) for each in evaluation.maps}
        )
