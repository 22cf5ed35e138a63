"""`verify` reruns a submitted result, in a container and from an empty cache."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.builtin import require_built_in
from cleanslide.cache.digests import file_digest
from cleanslide.cache.store import Cache, lock
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import checked_options, run_context
from cleanslide.reports.collection import VERIFIED_FILE
from cleanslide.results.base import BaseResult, same_slides
from cleanslide.results.files import read_result
from cleanslide.results.metrics import matches
from cleanslide.results.run import StudyRun
from cleanslide.results.study import choose_study
from cleanslide.results.table import places_for
from cleanslide.runtime.detector import load_detector
from cleanslide.runtime.manifest import Submission, find_submission, value_name
from cleanslide.tracks import get_track

TOLERANCE = 0.005
_SHOWN = 12


@dataclass(frozen=True)
class Verification:
    claimed: BaseResult
    rerun: BaseResult | None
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
            largest = self.largest_difference or 0
            places = places_for(lambda gap: gap > self.tolerance, largest, least=4)
            lines.append(
                f"Rerun from an empty cache in image {str(image)[:12]}, "
                f"{'its own' if image == theirs else 'which it was not made in'}. "
                f"The largest difference is {largest:.{places}f}, and {self.tolerance:g} is allowed."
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
    """Unless they are given, the detector and the data set are the built-in ones that the result names."""
    claimed, file = read_result(result), Path(result)
    if claimed.seed is None or claimed.provenance.runtime == "supplied":
        raise BadInput(f"{result}: was made from supplied maps, so there is nothing to rerun.")
    if options.get("runtime") == "process":
        raise BadInput("verify always runs in a container.")
    if not 0 <= tolerance < 1:
        raise BadInput("--tolerance: must be from 0 to under 1.")
    usual = Cache.open(checked_options(options := options | {"runtime": "apptainer"}).cache)
    submission = _submission(claimed, file, detector, weights or {})
    if faults := [
        f"{line} by its own counts." for line in figure_gaps(claimed, claimed.with_metrics(keep=False), 1e-9)
    ]:
        return Verification(claimed, None, faults, None, tolerance)
    run_class = get_track(claimed.task).load_run()
    chosen = choose_study(study, dataset, fit_on) if study else run_class.study_for(claimed, file, dataset, fit_on)
    if chosen.task != claimed.task:
        raise BadInput(f"{result}: is for the task '{claimed.task}', and the study is for '{chosen.task}'.")
    with _own_cache(usual, file) as empty, run_context(options, empty) as context:
        rerun = _rerun(claimed, file, submission, run_class(run_class.for_result(chosen, claimed), context))
    if isinstance(rerun, str):
        return Verification(claimed, None, [rerun], None, tolerance)
    theirs, ours = _figures(claimed, rerun)
    largest = max((abs(value - ours[name]) for name, value in theirs.items() if name in ours), default=0)
    faults = [
        f"{line} in the rerun." for line in (*label_gaps(claimed, rerun), *figure_gaps(claimed, rerun, tolerance))
    ]
    return Verification(claimed, rerun, faults, largest, tolerance, f"{file_digest(file)}  {file.name}")


def _rerun(claimed: BaseResult, file: Path, submission: Submission, run: StudyRun) -> BaseResult | str:
    """Returns the new result, or why the claimed one does not hold."""
    arm, suffix = run.arm_for(claimed, submission)
    if arm is None:
        return suffix
    if spec := run.study.arm_specs().get(claimed.arm):
        well_named = run.submission_of(spec).label == submission.label
    else:
        start = re.escape(submission.label.replace(":", "-"))
        values = {key: re.escape(value_name(value)) for key, value in claimed.detector.params.items()}
        values |= dict.fromkeys(claimed.detector.weights, r"[\w.-]+")
        swept = "".join(f"(-{re.escape(key)}-{value})?" for key, value in sorted(values.items()))
        well_named = bool(re.fullmatch(rf"{start}(-[0-9a-f]{{6}})?{swept}{re.escape(suffix)}", claimed.arm))
    if not well_named:
        return f"'{claimed.arm}' does not name this detector and its pool. If it does in a study, give --study."
    detector, problems = load_detector(submission, run.context.placement, run.context.cache), Problems()
    if not detector.has_code(claimed.detector.code_digest) or detector.params != claimed.detector.params:
        problems.add(
            f"{submission.folder}: is not the code that made the result. Give the same revision, or ask for a rerun."
        )
    if detector.weight_digests != claimed.detector.weights:
        problems.add(
            f"{submission.folder}: its weights are not those that made the result. Give them with --set NAME=PATH."
        )
    problems.raise_any()
    run.arms = [arm]
    run.preflight(problems, [file])
    if (key := run.comparison_key(arm))[0] != claimed.dataset.digest:
        path = getattr(run.listing_of(arm), "path", "")
        raise BadInput(f"{path}: is not the data that {file} was made on. Give the same revision of it.")
    if key != claimed.comparison_key:
        raise BadInput(f"{file}: was made with other folds, training data or protocol. Give its study with --study.")
    trials = run.execute()
    return run.result_of(trials[0]) if trials else f"The rerun failed: {next(iter(run.failures.values()))}"


@contextmanager
def _own_cache(usual: Cache, result: Path) -> Iterator[Cache]:
    """Yields a cache for this verification alone. It outlives a lost shell, since jobs may still be writing to it."""
    folder = usual.place("verifying", file_digest(result))
    with lock(folder):
        try:
            yield Cache.open(folder)
        except (BadInput, KeyboardInterrupt):
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


def _submission(claimed: BaseResult, result: Path, detector: str | Path | None, weights: dict[str, Any]) -> Submission:
    record = claimed.detector
    source = detector or require_built_in(record.name, "detectors", "detector.toml", result, "--detector")
    folder = find_submission(source, {}).folder
    submission = find_submission(f"{folder}:{record.preset}" if record.preset else folder, record.params | weights)
    declared = submission.declared_weights.keys()
    if declared & record.params.keys():
        raise BadInput(f"{result}: its parameters name a path for weights, which only the caller may do.")
    if unknown := weights.keys() - declared:
        raise BadInput(f"--set {min(unknown)}: verify takes the result's parameters, and only paths for weights.")
    return submission


_SLIDE_SLACK = 4  # One slide has its own Otsu threshold, and moves more than a pooled figure does.


def _figures(claimed: BaseResult, found: BaseResult) -> list[dict[str, float]]:
    """Returns each side's metrics and intervals, and the figures of single folds that verdicts rest on.

    Left out are intervals that were made in another way, and metrics that the claimed result has no counts for.
    """
    parts = ("value", "low", "high") if claimed.has_current_intervals else ("value",)
    lacking = claimed.uncounted()

    def of(result: BaseResult) -> dict[str, float]:
        figures = {
            f"{name}.{part}".removesuffix(".value"): getattr(estimate, part)
            for name, estimate in result.metrics.by_name().items()
            for part in parts
            if not any(matches(name, pattern) for pattern in lacking)
        }
        return {name: value for name, value in (figures | result.fold_figures()).items() if value is not None}

    return [of(claimed), of(found)]


def _gaps(theirs: dict[str, float], ours: dict[str, float], tolerance: float) -> Iterator[str]:
    for name in theirs | ours:
        if name not in theirs or name not in ours or abs(theirs[name] - ours[name]) > tolerance:
            values = [side[name] for side in (theirs, ours) if name in side]
            places = places_for(lambda *both: max(both) - min(both) > tolerance + 1e-12, *values, least=4)
            was, now = (f"{side[name]:.{places}f}" if name in side else "undefined" for side in (theirs, ours))
            yield f"{name} is {was} in the file, but {now}"


def figure_gaps(claimed: BaseResult, found: BaseResult, tolerance: float) -> Iterator[str]:
    theirs, ours = _figures(claimed, found)
    yield from _gaps(theirs, ours, tolerance)
    yield from _gaps(claimed.slide_figures(), found.slide_figures(), _SLIDE_SLACK * tolerance)


def label_gaps(claimed: BaseResult, found: BaseResult) -> Iterator[str]:
    """True figures under a false name would mislead as much as false figures."""

    def labels(result: BaseResult) -> dict[str, object]:
        # The code was checked before the rerun. The whole digest also covers files that a container does not see.
        detector = result.detector.model_dump(exclude={"digest", "code_digest"})
        found: dict[str, object] = {f"detector.{name}": value for name, value in detector.items()}
        found |= {f"dataset.{name}": value for name, value in result.dataset} | result.declarations()
        return found | {"protocol": result.protocol.model_dump(mode="json"), "incomplete": result.incomplete}

    theirs, ours = labels(claimed), labels(found)
    for name in theirs | ours:
        if theirs.get(name) != ours.get(name):
            yield f"{name} is {theirs.get(name)!r:.80} in the file, but {ours.get(name)!r:.80}"
    if not same_slides(claimed, found):
        yield "Its slides, cases, labels or regions are not as they are"
