"""Loads each arm's detector, and finds what is wrong with it before the long work begins."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic

from pydantic import JsonValue, TypeAdapter
from typing_extensions import TypeVar

from cleanslide.cache.store import Draft, Entry
from cleanslide.data.datasets.listing import Listing
from cleanslide.errors import BadInput, MissingExtra, Problems, WeightsUnavailable
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import EntryTask, Plan, TaskContext, raise_bad_input
from cleanslide.runtime import calls
from cleanslide.runtime.calls import Capabilities
from cleanslide.runtime.detector import IMPORT, Detector, load_detector
from cleanslide.runtime.manifest import Submission
from cleanslide.tracks import TrackName
from cleanslide.userfiles import as_bad_input


@dataclass(frozen=True)
class Arm:
    """A detector with its parameters, and the seeds to run it with. Each track adds what sets its arms apart."""

    name: str
    submission: Submission
    seeds: tuple[int, ...]


A = TypeVar("A", bound=Arm, default=Arm, covariant=True)


@dataclass(frozen=True)
class LoadedArm(Generic[A]):
    arm: A
    detector: Detector
    capabilities: Capabilities


@dataclass(frozen=True)
class Trial(Generic[A]):
    """An arm with one seed. It gives one result."""

    loaded: LoadedArm[A]
    seed: int

    @property
    def goal(self) -> str:
        return trial_goal(self.loaded.arm.name, self.seed)


def trial_goal(arm: str, seed: int) -> str:
    return f"{arm}, seed {seed}"


@dataclass(frozen=True)
class _Probe(EntryTask):
    stage = "Checking detectors"
    detector: Detector

    def make(self, draft: Draft, context: TaskContext) -> None:
        draft.facts.update(asdict(calls.probe(self.detector, context.settings)))


def load_detectors(
    arms: Sequence[Arm], task: TrackName, context: RunContext, problems: Problems, skipped: list[str] | None = None
) -> dict[str, Detector]:
    """Returns each arm's detector. If `skipped` is a list, missing weights or extras are noted there and not raised."""
    detectors: dict[str, Detector] = {}
    for index, arm in enumerate(arms):
        if any(earlier.submission == arm.submission for earlier in arms[:index]):
            continue
        names = [other.name for other in arms if other.submission == arm.submission]
        with problems.gather():
            if (own := arm.submission.manifest.task) != task:
                raise BadInput(f"{arm.submission.label}: is for the task '{own}', and here the task is '{task}'.")
            try:
                detectors |= dict.fromkeys(names, load_detector(arm.submission, context.placement, context.cache))
            except (WeightsUnavailable, MissingExtra) as error:
                if skipped is None:
                    raise
                skipped.append(f"Left out {', '.join(names)}. {error}")
    return detectors


def probe_arms(
    arms: Sequence[A], detectors: Mapping[str, Detector], context: RunContext, problems: Problems
) -> tuple[list[LoadedArm[A]], dict[str, Exception]]:
    """Returns the arms whose detectors can be imported, and the error for each trial of the others."""
    tasks = {
        name: _Probe(Entry(context.cache.place("capabilities", detector.stages[IMPORT].key)), detector)
        for name, detector in detectors.items()
    }
    failed = context.local.execute(Plan.of(tasks))
    with problems.gather():
        raise_bad_input(failed)
    sound = [arm for arm in arms if arm.name in detectors and arm.name not in failed]
    return (
        [LoadedArm(arm, detectors[arm.name], Capabilities(**tasks[arm.name].entry.facts)) for arm in sound],
        {trial_goal(arm.name, seed): failed[arm.name] for arm in arms if arm.name in failed for seed in arm.seeds},
    )


def check_hidden(listing: Listing, places: Sequence[Path], arms: Sequence[LoadedArm], problems: Problems) -> None:
    """Refuses a run in which a container could read the data set's files, or any of `places`."""
    files = [path for row in listing.rows for path in (*row.files(), row.grandqc) if path]
    # A built-in list holds no labels, and in an install it lies among the packages.
    files += [listing.path] if listing.home == listing.path.parent else []
    secrets = [path.resolve() for path in (*places, *([] if listing.card.generator else files))]
    for detector in (each.detector for each in arms):
        if not detector.container:
            continue
        exposed = {
            str(shown): [path for path in secrets if path.is_relative_to(shown.resolve())]
            for shown in (*detector.container.host_folders(), *detector.weights.values())
        }
        # Only a copy of the folder is mounted, and the output and the cache are left out of that copy.
        folder = detector.submission.folder
        within = [path for path in secrets if path.is_relative_to(folder)]
        exposed["the detector's folder"] = [
            path for path in within if (detector.code / path.relative_to(folder)).exists()
        ]
        for place, paths in exposed.items():
            if paths:
                problems.add(f"{paths[0]}: lies in {place}, which the container can read. Move it elsewhere.")


def plain_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Checks that parameters from Python are JSON values. Paths become text."""

    def text(value: Any) -> Any:
        return (
            [*map(text, value)] if isinstance(value, list | tuple) else str(value) if isinstance(value, Path) else value
        )

    plain: dict = {name: text(value) for name, value in (params or {}).items()}
    with as_bad_input("--set"):
        TypeAdapter(dict[str, JsonValue], config={"allow_inf_nan": False}).validate_python(plain)
    return plain
