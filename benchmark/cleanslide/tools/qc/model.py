"""A model's folder: the detector, what it learnt, and the frozen threshold. It can be moved to another machine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cleanslide.artifact.maps import threshold
from cleanslide.artifact.pools.records import StainReference
from cleanslide.artifact.result import PoolRecord
from cleanslide.cache.digests import digest, file_digest
from cleanslide.data.constants import Level
from cleanslide.errors import BadInput
from cleanslide.results.base import DatasetRecord, DetectorRecord, Provenance
from cleanslide.results.bootstrap import Estimate
from cleanslide.runtime.manifest import Submission, find_submission
from cleanslide.userfiles import StrictModel, as_bad_input, read_json

FORMAT_VERSION = 1
MODEL_FILE, CODE, FITTED, WEIGHTS = "model.json", "detector", "fitted", "weights"
_STAIN_MARGIN, _CLEAR_MARGIN = 1.25, 0.05


class FrozenRule(StrictModel):
    """A threshold on the scores. With `blur`, they first get the paper's blur, with a fixed `fill` and `unit`."""

    fill: float = 0  # What the cells outside the region are set to.
    unit: float = Field(1, gt=0)
    cut: float  # Above `fill`, in units.
    blur: bool = True

    @property
    def threshold(self) -> float:
        return self.fill + self.cut * self.unit

    def values(self, scores: np.ndarray, region: np.ndarray) -> np.ndarray:
        return (threshold.smoothed(scores, region, self.fill, self.unit) if self.blur else scores)[region]


def flags_of(scores: np.ndarray, region: np.ndarray, rule: FrozenRule | None) -> np.ndarray:
    """A detector of masks has no rule."""
    flags = np.zeros(region.shape, bool)
    flags[region] = rule.values(scores, region) > rule.cut if rule else scores[region] >= 0.5
    return flags


class ExpectedRates(StrictModel):
    """What thresholds did on cases that had no part in choosing them, nor in the fit that scored them."""

    fp: Estimate
    clean_fp: Estimate
    fp_by_slide: dict[str, float]
    sensitivity: dict[str, Estimate]


class TrainingRange(StrictModel):
    """The range of stain and clear space among the slides that the model was made from."""

    stain: StainReference | None
    farthest_stain: float | None
    clear_space: tuple[float, float]

    def outside(self, distance: float | None, clear: float | None) -> list[str]:
        found, (least, most) = [], self.clear_space
        if distance is not None and self.farthest_stain and distance > _STAIN_MARGIN * self.farthest_stain:
            found.append(
                f"its stain lies {distance:.1f} from the pool, and the model's slides within {self.farthest_stain:.1f}"
            )
        if clear is not None and not least - _CLEAR_MARGIN <= clear <= most + _CLEAR_MARGIN:
            found.append(f"it has {clear:.0%} clear space, and the model's slides {least:.0%} to {most:.0%}")
        return found


class ModelRecord(StrictModel):
    format_version: Literal[1]
    protocol_version: int
    level: Level
    stated_fp: float | None  # None if the operating point is the detector's own.
    rule: FrozenRule | None
    expected: ExpectedRates
    seen: TrainingRange
    detector: DetectorRecord
    seed: int
    pool: PoolRecord
    dataset: DatasetRecord
    notes: list[str]
    provenance: Provenance
    threshold_from: list[str] = []  # The slides that chose the threshold. The saved fit has seen none of them.
    local_weights: dict[str, str]  # The weights that cannot be fetched again, with their paths in the folder.
    fitted: dict[str, str]  # The SHA-256 of each file that the detector saved.


@dataclass(frozen=True)
class FittedModel:
    folder: Path
    record: ModelRecord

    @property
    def digest(self) -> str:
        return digest(self.record.model_dump(mode="json", exclude={"provenance", "notes"}, exclude_unset=True))

    def submission(self, weights: Mapping[str, Any]) -> Submission:
        record = self.record
        if unknown := weights.keys() - record.detector.weights.keys():
            raise BadInput(f"--set {min(unknown)}: a model's parameters are fixed. Only paths for weights can be set.")
        local = {name: str(self.folder.absolute() / place) for name, place in record.local_weights.items()}
        found = find_submission(self.folder / CODE, record.detector.params | local | dict(weights))
        return replace(found, preset=record.detector.preset)

    def __str__(self) -> str:
        record, expected = self.record, self.record.expected

        def shown(found: Estimate) -> str:
            bounds = "" if found.low is None else f"95% interval {found.low:.1%} to {found.high:.1%}; "
            return f"{found.value:.1%} ({bounds}slides: {found.n})" if found.n else "unknown"

        by_slide, frozen = "unknown", ""
        if rates := sorted((rate, name) for name, rate in expected.fp_by_slide.items()):
            middle = np.median([rate for rate, _ in rates])
            by_slide = f"from {rates[0][0]:.1%} to {rates[-1][0]:.1%} ({rates[-1][1]}), median {middle:.1%}"
        if record.rule:
            whose = (
                f"The threshold for {100 * record.stated_fp:g}% false positives"
                if record.stated_fp
                else "Its own threshold"
            )
            frozen = f"{whose} is {record.rule.threshold:.4g}."
        if record.rule and record.pool.folds and record.threshold_from:
            frozen += f" It was set on {len(record.threshold_from)} slides, which the saved fit leaves out."
        return "\n".join(
            [
                f"Fitted {record.detector.label} on the pool '{record.pool.name}' of {record.dataset.label}. {frozen}",
                "To expect, going by cases that had no part in the fit or the threshold that judged them:",
                f"  False positives: {shown(expected.fp)}",
                f"    on clean slides: {shown(expected.clean_fp)}",
                f"    by slide: {by_slide}",
                *(f"  Sensitivity to {name}: {shown(found)}" for name, found in expected.sensitivity.items()),
                *(f"Note: {note}" for note in record.notes),
                f"Model: {self.folder}",
            ]
        )


def saved_files(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files}


def read_model(folder: str | Path) -> FittedModel:
    if not (path := Path(folder, MODEL_FILE)).is_file():
        raise BadInput(
            f"{folder}: has no {MODEL_FILE}. Give the folder that `cleanslide fit` wrote, before the slides."
        )
    content = read_json(path)
    if isinstance(content, dict) and (version := content.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise BadInput(f"{path}: has format version {version}. Upgrade cleanslide to read it.")
    with as_bad_input(path):
        return FittedModel(Path(folder), ModelRecord.model_validate(content))
