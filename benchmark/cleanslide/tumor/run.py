"""Runs a study of the tumour track."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.builtin import require_built_in
from cleanslide.data.datasets.listing import Listing, find_listing
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import Arm, Trial
from cleanslide.execution.disk import run_checked
from cleanslide.execution.plan import EntryTask, Plan
from cleanslide.execution.slides import generation_plan
from cleanslide.execution.tasks import plan_scoring
from cleanslide.results.run import RunRequest, StudyRun
from cleanslide.results.study import ArmSpec, BaseStudy, choose_study, read_study
from cleanslide.runtime.fitting import Fit
from cleanslide.runtime.manifest import Submission, find_submission
from cleanslide.tumor.assembly import assemble_tumor
from cleanslide.tumor.overlay import DrawPatches
from cleanslide.tumor.patches.dataset import open_patches
from cleanslide.tumor.patches.serving import Classify, TrainValSets
from cleanslide.tumor.protocol import EXPERIMENTS, SPLITS
from cleanslide.tumor.result import TumorResult
from cleanslide.tumor.study import TumorStudy, experiment_suffix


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
        if request.detector is not None:
            submission = find_submission(request.detector, request.params)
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
        return plans, [f"Once the patches are there, {trials} classifiers are fitted and scored. They are not counted."]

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
