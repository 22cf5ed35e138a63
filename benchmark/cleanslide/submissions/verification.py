"""Reruns a submitted result, in a container and from an empty cache."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.boards.collection import VERIFIED_FILE
from cleanslide.cache.digests import file_digest
from cleanslide.cache.store import Cache, lock
from cleanslide.detection.detector import Submission, find_submission
from cleanslide.errors import BadInput
from cleanslide.metrics.files import AnyResult, read_result
from cleanslide.metrics.measures import RESAMPLES
from cleanslide.metrics.result import Result
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.runs.options import checked_options, workshop
from cleanslide.submissions.claims import figure_gaps, figures, label_gaps
from cleanslide.submissions.reruns import (
    artifact_terms,
    built_in,
    misnamed,
    rerun_artifact,
    rerun_tumor,
    tumor_misnamed,
    tumor_terms,
)
from cleanslide.verdicts.tasks import read_study

TOLERANCE = 0.005
_SHOWN = 12


@dataclass(frozen=True)
class Verification:
    claimed: AnyResult
    rerun: AnyResult | None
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
    if claimed.seed is None or (isinstance(claimed, Result) and claimed.pool.tissue is None):
        raise BadInput(f"{result}: was made from supplied maps, so there is nothing to rerun.")
    if options.get("runtime") == "process":
        raise BadInput("verify always runs in a container.")
    if not 0 <= tolerance < 1:
        raise BadInput("--tolerance: must be from 0 to under 1.")
    settings = checked_options(options | {"runtime": "apptainer"})
    submission = _submission(claimed, Path(result), detector, weights or {})
    if faults := [f"{line} by its own counts." for line in figure_gaps(claimed, _recounted(claimed), 1e-9)]:
        return Verification(claimed, None, faults, None, tolerance)
    if isinstance(claimed, TumorResult):
        terms = tumor_terms(claimed, Path(result), submission, study, dataset)
        faults = [*tumor_misnamed(claimed, submission, terms)]
    else:
        faults = [*misnamed(claimed, submission, read_study(study) if study else None)]
    if faults:
        return Verification(claimed, None, faults, None, tolerance)
    with _own_cache(Cache.open(settings.cache), Path(result)) as empty, workshop(settings, empty) as shop:
        rerun = (
            rerun_tumor(claimed, Path(result), submission, terms, shop)
            if isinstance(claimed, TumorResult)
            else rerun_artifact(
                claimed, Path(result), submission, artifact_terms(claimed, Path(result), study, dataset, fit_on), shop
            )
        )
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


def _submission(claimed: AnyResult, result: Path, detector: str | Path | None, weights: dict[str, Any]) -> Submission:
    record = claimed.detector
    source = detector or built_in(record.name, "detectors", "detector.toml", result, "--detector")
    folder = find_submission(source, {}).folder
    submission = find_submission(f"{folder}:{record.preset}" if record.preset else folder, record.params | weights)
    declared = submission.manifest.weights.keys() | submission.chosen.weights.keys()
    if declared & record.params.keys():
        raise BadInput(f"{result}: its parameters name a path for weights, which only the caller may do.")
    if unknown := weights.keys() - declared:
        raise BadInput(f"--set {min(unknown)}: verify takes the result's parameters, and only paths for weights.")
    return submission


def _recounted(result: AnyResult) -> AnyResult:
    return result.model_copy(update={"metrics": result.metrics.of(result.resampled(RESAMPLES))})
