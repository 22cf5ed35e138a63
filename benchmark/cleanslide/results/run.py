"""The steps from a study to its results. `run`, `verify`, `fit` and `analyse` all take them, in every track."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from cleanslide.data.datasets.listing import Listing
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import Arm, LoadedArm, Trial, check_hidden, load_detectors, probe_arms
from cleanslide.execution.context import RunContext
from cleanslide.execution.disk import check_disk
from cleanslide.execution.plan import EntryTask, Plan, raise_bad_input
from cleanslide.results.base import BaseResult, DetectorRecord, Hardware, Provenance
from cleanslide.results.study import ArmSpec, BaseStudy
from cleanslide.results.sweeps import combinations
from cleanslide.results.table import Table
from cleanslide.runtime.calls import Cost
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.manifest import Submission, find_submission
from cleanslide.runtime.placement import harness_versions
from cleanslide.tracks import DEFAULT_TRACK


@dataclass(frozen=True)
class RunRequest:
    """What the caller asked for beyond the study. An empty field means the study's own choice."""

    detector: str | Path | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = ()
    pools: Sequence[str] = ()
    experiments: Sequence[int] = ()
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # The values of parameters that get an arm each.

    def submissions(self) -> list[Submission]:
        """Returns the detector with each combination of the swept values."""
        assert self.detector is not None
        if both := self.params.keys() & self.sweep.keys():
            raise BadInput(f"'{min(both)}' is in both params and sweep. Keep it in one.")
        if odd := [key for key, values in self.sweep.items() if not isinstance(values, list)]:
            raise BadInput(f"sweep: '{odd[0]}' must have a list of values.")
        found = find_submission(self.detector, self.params)
        return [
            replace(found, overrides={**self.params, **values}, swept=(*sorted(values),))
            for values in combinations(self.sweep, "--set")
        ]


Study = TypeVar("Study", bound=BaseStudy)
TrackArm = TypeVar("TrackArm", bound=Arm)
TrackTrial = TypeVar("TrackTrial", bound=Trial)


class StudyRun(ABC, Generic[Study, TrackArm, TrackTrial]):
    """Call `choose_arms`, `preflight` and `execute` in that order. A dry run generates no slides in `preflight`."""

    options: ClassVar[set[str]]  # The fields of a request that only this track takes.

    def __init__(self, study: Study, context: RunContext, dry: bool = False) -> None:
        self.study, self.context, self.dry = study, context, dry
        self.label: str | None = None  # Set if the arms are not the study's own, so that their files go beside its.
        self.arms: list[TrackArm] = []
        self.loaded: list[LoadedArm[TrackArm]] = []
        self.failures: dict[str, Exception] = {}  # By trial.

    def choose_arms(self, request: RunRequest, problems: Problems) -> None:
        if request.detector is None and (request.params or request.sweep or not self.study.file):
            raise BadInput("--dataset and --set need --detector.")
        if any(type(seed) is not int or not 0 <= seed < 2**32 for seed in request.seeds):
            raise BadInput(f"--seed: must be a whole number from 0 to {2**32 - 1}.")
        for option in sorted({"pools", "experiments"} - self.options):
            if getattr(request, option):
                raise BadInput(f"--{option[:-1]}: the task '{self.study.task}' does not take it.")
        if request.detector is None and not self.study.arm_specs():
            problems.add(f"{self.study.folder}: the study has no [arms]. Add some, or give --detector.")
        with problems.gather():
            self.arms = self.requested_arms(request, problems)

    def submission_of(self, spec: ArmSpec) -> Submission:
        return find_submission(spec.detector, spec.params, self.study.folder)

    def check_name_free(self, submission: Submission, name: str, taken: ArmSpec | None, same_data: bool = True) -> None:
        """An outside detector's results must not replace those of the study's own arm of that name."""
        if taken and not (same_data and replace(self.submission_of(taken), base=submission.base) == submission):
            raise BadInput(
                f"{submission.folder / 'detector.toml'}: its results would take the place of the study's '{name}'. "
                "Rename the detector, or that arm."
            )

    def preflight(
        self,
        problems: Problems,
        secrets: Sequence[Path] = (),
        skipped: list[str] | None = None,
        check: Callable[[], object] = lambda: None,
    ) -> None:
        """Loads the detectors and opens the data, and raises every problem that can be known before the long work.

        No container may be able to read `secrets`. `check` is called once the slide lists have been read.
        """
        detectors = load_detectors(self.arms, self.study.task, self.context, problems, skipped)
        self.arms = [arm for arm in self.arms if arm.name in detectors]
        self.loaded, self.failures = probe_arms(self.arms, detectors, self.context, problems)
        with problems.gather():
            for listing in self.read_listings(problems):
                card = listing.card
                # A user's card may leave the task at its default.
                if card.task != self.study.task and (card.task != DEFAULT_TRACK or card.generator or card.downloads):
                    problems.add(f"{listing.name}: is a data set for the task '{card.task}', not '{self.study.task}'.")
                check_hidden(
                    listing, [self.context.cache.root, self.context.store.root, *secrets], self.loaded, problems
                )
            check()
            self.open_data(problems)
        problems.raise_any()

    def raise_failures(self) -> None:
        for error in self.failures.values():
            raise error

    def execute(self) -> list[TrackTrial]:
        """Returns the trials that were finished. The errors of the others are added to `failures`."""
        if not self.loaded:
            return []
        self.prepare()
        plan, trials = self.plan()
        check_disk(plan, self.context)
        self.failures |= self.context.executor.execute(plan)
        raise_bad_input(self.failures)
        return [trial for trial in trials if trial.goal not in self.failures]

    @abstractmethod
    def requested_arms(self, request: RunRequest, problems: Problems) -> list[TrackArm]: ...

    @abstractmethod
    def read_listings(self, problems: Problems) -> list[Listing]:
        """Reads the slide list of every data set that the arms use."""

    @abstractmethod
    def listing_of(self, arm: TrackArm) -> Listing | None:
        """Returns the data set that an arm is scored on, if it could be read."""

    @abstractmethod
    def open_data(self, problems: Problems) -> None: ...

    @abstractmethod
    def comparison_key(self, arm: TrackArm) -> tuple[str, str]:
        """Returns the digests of the data set and the protocol that the arm's results will have."""

    @abstractmethod
    def comparison_keys(self) -> set[tuple[str, str]]:
        """Returns the keys of all the results that belong on this run's board."""

    @abstractmethod
    def prepare(self) -> None:
        """Does the work on the slides that the detectors' work is planned from."""

    @abstractmethod
    def plan(self) -> tuple[Plan, list[TrackTrial]]: ...

    @abstractmethod
    def dry_plans(self) -> tuple[list[Plan], list[str]]:
        """Returns the plans that a run would execute, as far as they can be known yet, and notes on their limits."""

    @abstractmethod
    def result_of(self, trial: TrackTrial) -> BaseResult: ...

    @abstractmethod
    def overlays(self, trials: Sequence[TrackTrial]) -> dict[str, EntryTask]:
        """Returns the task that draws each picture, by the picture's path in the folder of overlays."""

    def map_files(self, trial: TrackTrial) -> dict[str, Path]:
        """Returns each slide's score map in the cache, if the track has maps."""
        return {}

    def verdicts(self, results: Sequence[Any]) -> tuple[list[Any], list[Table]]:
        """Returns the verdicts of the study's comparisons, and tables that sum them up."""
        return [], []

    @classmethod
    @abstractmethod
    def study_for(cls, claimed: Any, file: Path, dataset: str | Path | None, fit_on: str | Path | None) -> BaseStudy:
        """Returns the study under which to rerun a stored result, if the caller names none."""

    @classmethod
    def for_result(cls, study: Study, claimed: Any) -> Study:
        """Returns the study with whatever a stored result settles for itself, such as its protocol."""
        return study

    @abstractmethod
    def arm_for(self, claimed: Any, submission: Submission) -> tuple[TrackArm | None, str]:
        """Returns the arm that reruns a stored result, and how an outside detector's arm name would end.

        If the result misdescribes its arm, it returns None and the fault.
        """


def provenance_of(cost: Cost, detector: Detector | None) -> Provenance:
    """Supplied maps have no detector."""
    container = detector and detector.container
    stated = detector and (detector.params.get("precision") or detector.manifest.precision)
    return Provenance(
        runtime="apptainer" if container else "process" if detector else "supplied",
        runtime_version=container.program.version if container else None,
        image_digest=container.digest if container else None,
        host_python=bool(container and container.host_python),
        precision=cost.precision or (str(stated) if stated else None),
        versions=cost.versions or harness_versions(),
        detector_versions=cost.detector_versions,
        hardware=[Hardware(**machine) for machine in cost.hardware],
        seconds={stage: round(seconds, 1) for stage, seconds in cost.seconds.items()},
        peak_memory_mb=round(cost.peak_memory_mb) or None,
    )


def detector_record(detector: Detector) -> DetectorRecord:
    manifest, training_data = detector.manifest, detector.submission.chosen.training_data
    return DetectorRecord(
        **manifest.model_dump(include={"name", "output", "version", "licence", "source", "commit", "container"}),
        **manifest.model_dump(include={"supervised", "classes", "threshold", "mpp", "context_um"}),
        digest=detector.identity(),
        code_digest=detector.code_digest,
        preset=detector.submission.preset,
        params=detector.params,
        weights=detector.weight_digests,
        training_data=manifest.training_data if training_data is None else training_data,
    )
