"""What the studies of every task share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from cleanslide.userfiles import Name, Strict
from cleanslide.verdicts.criteria import Tolerance
from cleanslide.verdicts.verdict import StudyRecord

STUDY_COPY = "study-as-run.toml"  # In a run's folder, for `board` and `check`.
DEFAULT_SEED = 42
DEFAULT_TOLERANCES = {
    "mean_sensitivity_at_5pct_fp": 0.01,
    "clean_fp.entropy": 0.01,
    "auroc": 0.01,
    "f1": 0.02,
    "accuracy": 0.02,
    "sensitivity.*": 0.02,
}
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]


class PublishedResult(Strict):
    arm: str
    seed: int | None = None
    experiment: int | None = None
    metrics: dict[str, float]  # Named as in `clean_fp.entropy`.


class Published(Strict):
    source: str
    results: list[PublishedResult] = []


class BaseDesign(Strict):
    name: Name | None = None
    description: str = ""
    dataset: str
    seeds: Seeds = [DEFAULT_SEED]
    published: Published | None = None
    tolerances: dict[str, Tolerance] | None = Field(None, min_length=1)  # By metric or pattern, for `check`.

    @field_validator("tolerances", mode="before")
    @classmethod
    def _with_dotted_names(cls, given: object) -> object:
        """TOML reads `clean_fp.entropy = 0.01` as a table."""
        if not isinstance(given, dict):
            return given
        flat: dict[str, object] = {}
        for name, value in given.items():
            flat |= {f"{name}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
        return flat


@dataclass(frozen=True)
class BaseStudy(ABC):
    design: BaseDesign
    folder: Path  # What its paths are relative to.
    record: StudyRecord | None  # None for a run that has no study file.
    file: Path | None = None

    @abstractmethod
    def trials(self) -> dict[str, list[int]]:
        """The seeds of each of its own arms, by the name that results have."""

    def seeds_for(self, result: Any) -> set[int]:
        """Those that the study fixes for a result's arm, be it its own or an entrant's."""
        return set(self.trials().get(result.arm, self.design.seeds))
