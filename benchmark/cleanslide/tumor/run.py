"""Runs a study of the tumour track, and puts its results together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.builtin import require_built_in
from cleanslide.data.datasets.listing import Listing, find_listing
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import Arm, Trial
from cleanslide.execution.disk import run_checked
from cleanslide.execution.plan import EntryTask, Plan
from cleanslide.execution.slides import generation_plan
from cleanslide.execution.tasks import plan_scoring
from cleanslide.results import roc
from cleanslide.results.base import INTERVALS
from cleanslide.results.run import RunRequest, StudyRun, detector_record, provenance_of
from cleanslide.results.study import ArmSpec, BaseStudy, choose_study, read_study
from cleanslide.runtime.calls import Cost
from cleanslide.runtime.fitting import Fit
from cleanslide.runtime.manifest import Submission
from cleanslide.tumor.metrics import (
    SCORED,
    Scored,
    SlidePatches,
    confusion,
    curve_thresholds,
    measure_patch_counts,
    youden_threshold,
)
from cleanslide.tumor.overlay import DrawPatches
from cleanslide.tumor.patches.dataset import PatchDataset, open_patches
from cleanslide.tumor.patches.serving import Classify, PatchSet, TrainValSets
from cleanslide.tumor.protocol import CLASSES, EXPERIMENTS, NORMAL, SPLITS
from cleanslide.tumor.result import TumorResult
from cleanslide.tumor.study import TumorStudy, experiment_suffix

_INVERTED_AUROC = 0.45


@dataclass(frozen=True)
class TumorArm(Arm):
    experiment: int


@dataclass(frozen=True)
class TumorTrial(Trial[TumorArm]):
    classify: Classify


class TumorRun(StudyRun[TumorStudy, TumorArm, TumorTrial]):
    options = {"experiments"}

    def requested_arms(self, request: RunRequest, problems: Problems) -> list[TumorArm]:
        study, named = self.study, dict[str, tuple[Submission, ArmSpec | None]]()
        if unknown := set(request.experiments) - EXPERIMENTS.keys():
            raise BadInput(f"--experiment {min(unknown)}: the experiments are 1 to {len(EXPERIMENTS)}.")
        for submission in () if request.detector is None else request.submissions():
            self.check_name_free(submission, submission.arm_name, study.arms.get(submission.arm_name))
            named[submission.arm_name] = submission, None
        for name, arm in () if named else study.arms.items():
            with problems.gather():
                named[name] = self.submission_of(arm), arm
        return [
            TumorArm(
                name + experiment_suffix(number),
                found,
                (*dict.fromkeys(request.seeds or study.seeds_of(spec)),),
                number,
            )
            for number in dict.fromkeys(request.experiments or study.experiments)
            for name, (found, spec) in named.items()
        ]

    def read_listings(self, problems: Problems) -> list[Listing]:
        self.listing = find_listing(self.study.dataset, self.study.folder, self.context.store, problems)
        return [self.listing]

    def listing_of(self, arm: TumorArm) -> Listing:
        return self.listing

    def open_data(self, problems: Problems) -> None:
        problems.raise_any()
        if not (self.dry and generation_plan(self.listing, self.context.cache).pending()):
            self._extraction, self.dataset = open_patches(self.listing, self.study, self.context)

    def comparison_key(self, arm: TumorArm) -> tuple[str, str]:
        return self.dataset.dataset_record.digest, self.dataset.protocol_record(arm.experiment).digest

    def comparison_keys(self) -> set[tuple[str, str]]:
        return {(self.dataset.dataset_record.digest, self.dataset.protocol_record(each).digest) for each in EXPERIMENTS}

    def prepare(self) -> None:
        run_checked(self._extraction, self.context)
        self.dataset.check([each.arm.experiment for each in self.loaded])

    def plan(self) -> tuple[Plan, list[TumorTrial]]:
        plan, cache, trials = Plan(), self.context.cache, []
        for loaded in self.loaded:
            train, validation, test = (self.dataset.sets(split, loaded.arm.experiment) for split in SPLITS)
            for seed in loaded.arm.seeds:
                fit = Fit.of(loaded.detector, loaded.capabilities, TrainValSets(train, validation), seed, cache)
                trials.append(
                    TumorTrial(loaded, seed, Classify.of(fit, {"validation": validation, "test": test}, cache))
                )
        plan_scoring(plan, [trial.classify for trial in trials], cache)
        for trial in trials:
            plan.add(trial.classify, goal=trial.goal)
        return plan, trials

    def dry_plans(self) -> tuple[list[Plan], list[str]]:
        """Each step's tasks are known only once the step before it is done."""
        plans = [generation_plan(self.listing, self.context.cache)]
        plans += [] if plans[0].pending() else [self._extraction]
        if not plans[-1].pending():
            return [*plans, self.plan()[0]], []
        trials = sum(len(each.arm.seeds) for each in self.loaded)
        return plans, [f"The classifiers ({trials}) are not counted, because their patches are not there yet."]

    def result_of(self, trial: TumorTrial) -> TumorResult:
        return assemble_tumor(trial.loaded.arm.name, trial.loaded.arm.experiment, trial.classify, self.dataset)

    def overlays(self, trials: Sequence[TumorTrial]) -> dict[str, EntryTask]:
        tasks = dict[str, EntryTask]()
        for each in self.dataset.extractions:
            slide, extracted = each.slide, each.entry(self.context.store)
            state = "tumour" if slide.annotation else "normal"
            title = f"{slide.name}, {slide.split}: {state}. Data set: {self.dataset.dataset_record.label}"
            tasks[slide.name] = DrawPatches(
                self.context.cache.entry("overlays", extracted.key, title), extracted, title
            )
        return tasks

    @classmethod
    def study_for(
        cls, claimed: TumorResult, file: Path, dataset: str | Path | None, fit_on: str | Path | None
    ) -> BaseStudy:
        if dataset is not None:
            return choose_study(None, dataset, fit_on, claimed.task)
        # A built-in data set has a study of the same name.
        return read_study(
            require_built_in(claimed.dataset.name, "leaderboards", "study.toml", file, "--dataset or --study")
        )

    def arm_for(self, claimed: TumorResult, submission: Submission) -> tuple[TumorArm | None, str]:
        if not claimed.arm.endswith(suffix := experiment_suffix(claimed.experiment)):
            return None, f"'{claimed.arm}' does not name its experiment, which is {claimed.experiment}."
        return TumorArm(claimed.arm, submission, (claimed.seed or 0,), claimed.experiment), suffix


def assemble_tumor(arm: str, experiment: int, classify: Classify, dataset: PatchDataset) -> TumorResult:
    scores, fit = {split: classify.scores(split) for split in SCORED}, classify.fit
    threshold = youden_threshold(*_sides(scores["validation"]))
    thresholds = {split: curve_thresholds(*_sides(scores[split])) for split in SCORED}
    by_slide: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for patches, found in (item for split in SCORED for item in scores[split].items()):
        by_slide[patches.slide][CLASSES[patches.kind]] = found

    def counted(name: str, case: str, split: Scored) -> SlidePatches:
        own = by_slide[name]
        curve = roc.at_or_above(np.sort(np.concatenate([*own.values()])), thresholds[split]).tolist() if own else []
        flagged = {kind: int(np.count_nonzero(found >= threshold)) for kind, found in own.items()}
        patches = {kind: len(found) for kind, found in own.items()}
        return SlidePatches(name=name, case=case, split=split, patches=patches, flagged=flagged, at_or_above=curve)

    slides = [counted(each.name, each.case, each.split) for each in dataset.plan.slides if each.split != "train"]
    training = Counter[str]()
    for patches in dataset.sets("train", experiment) if fit.data else ():
        training[CLASSES[patches.kind]] += patches.count
    metrics = measure_patch_counts(slides)
    inverted = all((each.high or 0) < _INVERTED_AUROC for each in (metrics.auroc, metrics.validation["auroc"]))
    advice = ["Tumour scores below normal tissue. If the scores are inverted, negate them."] if inverted else []
    return TumorResult(
        schema_version=1,
        task="tumor",
        arm=arm,
        dataset=dataset.dataset_record,
        protocol=dataset.protocol_record(experiment),
        detector=detector_record(fit.detector),
        seed=fit.seed,
        incomplete=None,
        notes=[*dataset.notes, *advice],
        metrics=metrics,
        intervals=INTERVALS,
        provenance=provenance_of(Cost(**classify.entry.facts["cost"]), fit.detector),
        experiment=experiment,
        training=dict(sorted(training.items())),
        threshold=threshold,
        confusion={split: confusion(slides, split) for split in SCORED},
        thresholds={split: cuts.tolist() for split, cuts in thresholds.items()},
        slides=slides,
    )


def _sides(scores: Mapping[PatchSet, np.ndarray]) -> list[np.ndarray]:
    return [
        np.concatenate([x for each, x in scores.items() if (each.kind == NORMAL) == side]) for side in (True, False)
    ]
