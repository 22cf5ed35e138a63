"""Reruns a submitted result, in a container and from an empty cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache
from cleanslide.detection.detector import Detector, Submission, find_submission, settle
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import read_result
from cleanslide.metrics.measures import clean_fp_counts, measure
from cleanslide.metrics.result import Result
from cleanslide.protocol import REGIONS, PoolRule, Protocol
from cleanslide.runs.admission import admit, check_hidden
from cleanslide.runs.arms import Arm
from cleanslide.runs.assembly import trial_result
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.request import chosen_study
from cleanslide.runs.running import run_trials
from cleanslide.slides.dataset import read_listing
from cleanslide.userfiles import blaming

TOLERANCE = 0.005
_SHOWN = 12


@dataclass(frozen=True)
class Verification:
    claimed: Result
    rerun: Result | None
    faults: list[str]
    largest_difference: float | None
    tolerance: float

    @property
    def holds(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        subject = f"{self.claimed.arm}, seed {self.claimed.seed}, on {self.claimed.dataset.label}"
        lines = [f"{'Holds' if self else 'Does not hold'}: {subject}.", *self.faults[:_SHOWN]]
        if len(self.faults) > _SHOWN:
            lines.append(f"And {len(self.faults) - _SHOWN} more figures.")
        if self.rerun:
            lines.append(
                f"Rerun from an empty cache in image {str(self.rerun.provenance.image_digest)[:12]}. "
                f"The largest difference is {self.largest_difference:.4f}, and {self.tolerance:g} is allowed."
            )
        return "\n  ".join(lines)


def verify(
    result: str | Path,
    *,
    detector: str | Path | None = None,
    study: str | Path | None = None,
    dataset: str | Path | None = None,
    weights: dict[str, Any] | None = None,
    tolerance: float = TOLERANCE,
    **options: Any,
) -> Verification:
    """Unless given, the detector and data set are the built-in ones that the result names."""
    claimed = read_result(result)
    if claimed.seed is None or claimed.pool.tissue is None:
        raise BadInput(f"{result}: was made from supplied maps, so there is nothing to rerun.")
    if options.get("runtime") == "process":
        raise BadInput("verify always runs in a container.")
    if not 0 <= tolerance < 1:
        raise BadInput("--tolerance: must be from 0 to under 1.")
    settings = checked_options(options | {"runtime": "apptainer"})
    submission = _submission(claimed, Path(result), detector, weights or {})
    if faults := [f"{line} by its own counts." for line in _gaps(claimed, _recounted(claimed), 1e-9)]:
        return Verification(claimed, None, faults, None, tolerance)
    with Cache.open(settings.cache).temporary() as empty, workshop(settings, empty) as shop:
        rerun = _rerun(claimed, Path(result), submission, study, dataset, shop)
    if isinstance(rerun, Exception):
        return Verification(claimed, None, [f"The rerun failed: {rerun}"], None, tolerance)
    theirs, ours = _figures(claimed), _figures(rerun)
    largest = max((abs(value - ours[name]) for name, value in theirs.items() if name in ours), default=0)
    faults = [f"{line} in the rerun." for line in _gaps(claimed, rerun, tolerance)]
    return Verification(claimed, rerun, faults, largest, tolerance)


def _built_in(name: str, shelf: str, filename: str, result: Path, option: str) -> str:
    """A result comes from a stranger, so its names are never taken as paths."""
    if name not in built_in_names(shelf, filename):
        raise BadInput(f"{result}: '{name}' is not built in. Give its folder with {option}.")
    return name


def _submission(claimed: Result, result: Path, detector: str | Path | None, weights: dict[str, Any]) -> Submission:
    record = claimed.detector
    source = detector or _built_in(record.name, "detectors", "detector.toml", result, "--detector")
    folder = find_submission(source, {}).folder
    submission = find_submission(f"{folder}:{record.preset}" if record.preset else folder, record.params | weights)
    declared = submission.manifest.weights.keys() | submission.chosen.weights.keys()
    if declared & record.params.keys():
        raise BadInput(f"{result}: its parameters name a path for weights, which only the caller may do.")
    if unknown := weights.keys() - declared:
        raise BadInput(f"--set {min(unknown)}: verify takes the result's parameters, and only paths for weights.")
    return submission


def _rerun(
    claimed: Result,
    result: Path,
    submission: Submission,
    study: str | Path | None,
    dataset: str | Path | None,
    shop: Workshop,
) -> Result | Exception:
    if study is None and dataset is None:
        dataset = _built_in(claimed.dataset.name, "datasets", "slides.csv", result, "--dataset or --study")
    chosen, problems = chosen_study(study, dataset), Problems()
    with blaming(result):
        rule = PoolRule.model_validate(claimed.pool.model_dump(include={"tissue", "balance"}))
        stated = {"level": (claimed.protocol.model_extra or {}).get("level"), "folds": max(2, len(claimed.folds))}
        protocol = chosen.design.protocol if study else Protocol.model_validate(stated)
    arm = Arm(claimed.arm, submission, claimed.pool.name, rule, (claimed.seed or 0,))
    detector = settle(submission, shop.placement, shop.cache)
    _check_same_detector(claimed, detector, problems)
    problems.raise_any()
    entrants, failures = admit([arm], {arm.name: detector}, shop, problems)
    listing = read_listing(chosen.design.dataset, chosen.folder, problems)
    check_hidden(listing, [shop.cache.root, result], entrants, problems)
    cohort = Cohort.open(listing, protocol, shop.cache, shop.executor, problems)
    if cohort.dataset.digest != claimed.dataset.digest:
        raise BadInput(f"{listing.path}: is not the data that {result} was made on. Give the same revision of it.")
    if cohort.protocol_record.digest != claimed.protocol.digest:
        raise BadInput(f"{result}: was made with other folds or another protocol. Give its study with --study.")
    trials = run_trials(entrants, cohort, shop, failures)
    return trial_result(trials[0], cohort, shop.cache) if trials else next(iter(failures.values()))


def _check_same_detector(claimed: Result, detector: Detector, problems: Problems) -> None:
    record, folder = claimed.detector, detector.submission.folder
    if (detector.code_digest, detector.params) != (record.code_digest, record.params):
        problems.add(
            f"{folder}: is not the code that made the result. Give the same revision, or ask for a new result."
        )
    if detector.weight_digests != record.weights:
        problems.add(f"{folder}: its weights are not those that made the result. Give them with --set NAME=PATH.")


def _recounted(result: Result) -> Result:
    return result.model_copy(update={"metrics": measure(result.slides)})


def _figures(result: Result) -> dict[str, float]:
    """Every metric and interval, and each fold's clean FP, on which verdicts rest."""
    figures = {
        f"{name}{suffix}": number
        for name, estimate in result.metrics.by_name().items()
        for suffix, number in (("", estimate.value), (".low", estimate.low), (".high", estimate.high))
    }
    for fold in sorted({slide.fold for slide in result.slides}):
        for region in REGIONS:
            part, whole = (
                counts.sum() for counts in clean_fp_counts([s for s in result.slides if s.fold == fold], region)
            )
            figures[f"clean_fp.{region} in fold {fold}"] = part / whole if whole else None
    return {name: number for name, number in figures.items() if number is not None}


def _gaps(claimed: Result, found: Result, tolerance: float) -> Iterator[str]:
    theirs, ours = _figures(claimed), _figures(found)
    for name in theirs | ours:
        if name not in theirs or name not in ours or abs(theirs[name] - ours[name]) > tolerance:
            was, now = (f"{side[name]:.4f}" if name in side else "undefined" for side in (theirs, ours))
            yield f"{name} is {was} in the file, but {now}"
