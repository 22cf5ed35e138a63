"""Reruns a submitted result, in a container and from an empty cache."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cleanslide.boards.collection import VERIFIED_FILE
from cleanslide.builtin import built_in_names
from cleanslide.cache.digests import file_digest
from cleanslide.cache.store import Cache, lock
from cleanslide.detection.detector import Detector, Submission, find_submission, settle
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import read_result
from cleanslide.metrics.measures import measure
from cleanslide.metrics.result import Result
from cleanslide.protocol import Protocol
from cleanslide.runs.admission import admit
from cleanslide.runs.arms import Arm, arm_name
from cleanslide.runs.assembly import trial_result
from cleanslide.runs.cohort import Listings
from cleanslide.runs.opening import open_data
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.request import chosen_study
from cleanslide.runs.running import run_trials
from cleanslide.slides.listing import CARD_FILE
from cleanslide.submissions.claims import figure_gaps, figures, label_gaps
from cleanslide.userfiles import blaming
from cleanslide.verdicts.study import Design, Study, read_study

TOLERANCE = 0.005
_SHOWN = 12


@dataclass(frozen=True)
class Verification:
    claimed: Result
    rerun: Result | None
    faults: list[str]
    largest_difference: float | None
    tolerance: float
    listing: str = ""  # The line for the maintainers' list.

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
            image, theirs = self.rerun.provenance.image_digest, self.claimed.provenance.image_digest
            lines.append(
                f"Rerun from an empty cache in image {str(image)[:12]}, "
                f"{'its own' if image == theirs else 'which it was not made in'}. "
                f"The largest difference is {self.largest_difference:.4f}, and {self.tolerance:g} is allowed."
            )
        if self:
            lines.append(f"To mark it as verified, a maintainer adds to leaderboards/{VERIFIED_FILE}: {self.listing}")
        return "\n  ".join(lines)


def verify(
    result: str | Path,
    *,
    detector: str | Path | None = None,
    study: str | Path | None = None,
    dataset: str | Path | None = None,
    fit_on: str | Path | None = None,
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
    if faults := [f"{line} by its own counts." for line in figure_gaps(claimed, _recounted(claimed), 1e-9)]:
        return Verification(claimed, None, faults, None, tolerance)
    if faults := [*_misnamed(claimed, submission, read_study(study) if study else None)]:
        return Verification(claimed, None, faults, None, tolerance)
    with _own_cache(Cache.open(settings.cache), Path(result)) as empty, workshop(settings, empty) as shop:
        rerun = _rerun(claimed, Path(result), submission, _terms(claimed, Path(result), study, dataset, fit_on), shop)
    if isinstance(rerun, Exception):
        return Verification(claimed, None, [f"The rerun failed: {rerun}"], None, tolerance)
    theirs, ours = figures(claimed), figures(rerun)
    largest = max((abs(value - ours[name]) for name, value in theirs.items() if name in ours), default=0)
    faults = [
        f"{line} in the rerun." for line in (*label_gaps(claimed, rerun), *figure_gaps(claimed, rerun, tolerance))
    ]
    return Verification(claimed, rerun, faults, largest, tolerance, f"{file_digest(Path(result))}  {Path(result).name}")


@contextmanager
def _own_cache(usual: Cache, result: Path) -> Iterator[Cache]:
    """Holds this verification's work and nothing else. It outlives a lost shell, since jobs may be writing to it."""
    folder = usual.entry("verifying", file_digest(result)).path
    with lock(folder):
        try:
            yield Cache.open(folder)
        except (BadInput, KeyboardInterrupt):
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


def _misnamed(claimed: Result, submission: Submission, study: Study | None) -> Iterator[str]:
    design, pool = study.design if study else Design(dataset=""), claimed.pool
    rule = design.pool_rules.get(pool.name)
    if rule is None or (rule.tissue, rule.balance, rule.size_of) != (pool.tissue, pool.balance, pool.size_of):
        yield f"Its pool is not what '{pool.name}' means. If a study defines it so, give --study."
    if study and (arm := design.arms.get(claimed.arm)):
        theirs = find_submission(arm.detector, {}, study.folder)
        fits = (theirs.label, arm.pool) == (submission.label, pool.name)
    else:
        start = submission.label.replace(":", "-")
        end = arm_name("", pool.name, study.test_of(claimed) if study else None)
        fits = bool(re.fullmatch(rf"{re.escape(start)}(-[0-9a-f]{{6}})?{re.escape(end)}", claimed.arm))
    if not fits:
        yield f"'{claimed.arm}' does not name this detector and pool. If it does in a study, give --study."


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


def _terms(
    claimed: Result, result: Path, study: str | Path | None, dataset: str | Path | None, fit_on: str | Path | None
) -> Study:
    if study is not None:
        return chosen_study(study, dataset, fit_on)
    dataset = dataset or _built_in(claimed.dataset.name, "datasets", CARD_FILE, result, "--dataset or --study")
    if claimed.pool.dataset and not fit_on:
        fit_on = _built_in(claimed.pool.dataset.name, "datasets", CARD_FILE, result, "--fit-on or --study")
    with blaming(result):
        stated = {"level": (claimed.protocol.model_extra or {}).get("level"), "folds": max(2, len(claimed.folds))}
        protocol = Protocol.model_validate(stated)
    bare = chosen_study(None, dataset, fit_on)
    return replace(bare, design=bare.design.model_copy(update={"protocol": protocol}))


def _rerun(claimed: Result, result: Path, submission: Submission, study: Study, shop: Workshop) -> Result | Exception:
    problems, pool = Problems(), claimed.pool.name
    arm = Arm(
        claimed.arm, submission, pool, study.design.pool_rules[pool], (claimed.seed or 0,), study.test_of(claimed)
    )
    detector = settle(submission, shop.placement, shop.cache)
    _check_same_detector(claimed, detector, problems)
    problems.raise_any()
    entrants, failures = admit([arm], {arm.name: detector}, shop, problems)
    listings = Listings.read(study, [arm.test_on], shop, problems)
    cohorts, pickings = open_data(study, listings, entrants, [result], shop, problems)
    cohort = cohorts[arm.test_on]
    if cohort.dataset.digest != claimed.dataset.digest:
        raise BadInput(
            f"{cohort.dataset.path}: is not the data that {result} was made on. Give the same revision of it."
        )
    if cohort.protocol_record.digest != claimed.protocol.digest:
        raise BadInput(f"{result}: was made with other folds, training data or protocol. Give its study with --study.")
    trials = run_trials(entrants, cohorts, pickings, shop, failures)
    return trial_result(trials[0]) if trials else next(iter(failures.values()))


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
