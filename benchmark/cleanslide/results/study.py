"""study.toml, which fixes a study's data, arms and seeds before it is run. Each track adds its own keys."""

import tomllib
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, JsonValue, field_validator

from cleanslide.builtin import locate
from cleanslide.cache.digests import file_digest
from cleanslide.errors import BadInput
from cleanslide.results.sweeps import STUDY_COPY, with_sweeps_expanded
from cleanslide.tracks import DEFAULT_TRACK, TrackName, get_track
from cleanslide.userfiles import Name, StrictModel, as_bad_input, read_text

DEFAULT_SEED = 42
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]
Tolerance = Annotated[float, Field(ge=0, le=1)]


class StudyRecord(StrictModel):
    name: str
    digest: str  # The SHA-256 of the study's file.


class PublishedResult(StrictModel):
    arm: str
    seed: int | None = None
    experiment: int | None = None
    metrics: dict[str, float]


class Published(StrictModel):
    source: str
    results: list[PublishedResult] = []


class ArmSpec(StrictModel):
    detector: str
    seeds: Seeds | None = None
    params: dict[str, JsonValue] = {}


class BaseStudy(StrictModel):
    task: TrackName
    name: Name | None = None
    description: str = ""
    dataset: str
    seeds: Seeds = [DEFAULT_SEED]
    published: Published | None = None
    tolerances: dict[str, Tolerance] | None = Field(None, min_length=1)  # By metric or pattern, for `check`.
    _source: tuple[Path, StudyRecord] | None = None  # A run on a bare data set has no study file.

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

    @property
    def file(self) -> Path | None:
        return self._source[0] if self._source else None

    @property
    def record(self) -> StudyRecord | None:
        return self._source[1] if self._source else None

    @property
    def folder(self) -> Path:
        """The base of the study's relative paths."""
        return self.file.parent if self.file else Path()

    @abstractmethod
    def arm_specs(self) -> Mapping[str, ArmSpec]:
        """Returns the study's own arms, by the names that their results have."""

    def seeds_of(self, arm: ArmSpec | None) -> list[int]:
        return (arm and arm.seeds) or self.seeds

    def trials(self) -> set[tuple[str, int]]:
        return {(name, seed) for name, arm in self.arm_specs().items() for seed in self.seeds_of(arm)}

    def seeds_for(self, result: Any) -> set[int]:
        """Returns the seeds that the study fixes for a result's arm, whether or not the arm is its own."""
        return set(self.seeds_of(self.arm_specs().get(result.arm)))


class _TaskKey(BaseModel):
    task: TrackName = DEFAULT_TRACK


def read_study(name: str | Path) -> BaseStudy:
    path = locate(name, "leaderboards", "study.toml")
    with as_bad_input(path):
        content = with_sweeps_expanded(tomllib.loads(read_text(path)), path)
        study = get_track(_TaskKey.model_validate(content).task).study.model_validate(content)
    title = study.name or (path.parent.resolve().name if path.name in ("study.toml", STUDY_COPY) else path.stem)
    study._source = path, StudyRecord(name=title, digest=file_digest(path))
    return study


def study_in(folder: Path) -> BaseStudy | None:
    """Returns the study that a folder was run under, or else the one that lies in it."""
    folder = folder.parent if folder.name == "results" else folder
    path = next((folder / name for name in (STUDY_COPY, "study.toml") if (folder / name).is_file()), None)
    return read_study(path) if path else None


def choose_study(
    study: str | Path | None,
    dataset: str | Path | None,
    fit_on: str | Path | None = None,
    task: TrackName = DEFAULT_TRACK,
    protocol: str | None = None,
) -> BaseStudy:
    """A run on a bare data set is a study of `task` with every default, and no arms of its own."""
    if (study is None) == (dataset is None):
        raise BadInput("Give either a study or --dataset. A study names its own data set.")
    if study is not None:
        if fit_on is not None:
            raise BadInput("--fit-on goes with --dataset. A study names what it is fitted on.")
        if protocol is not None:
            raise BadInput("--protocol goes with --dataset. A study names its own, in [protocol].")
        return read_study(study)
    model, given = get_track(task).study, {"dataset": dataset, "fit_on": fit_on}
    if fit_on is not None and "fit_on" not in model.model_fields:
        raise BadInput(f"--fit-on: the task '{task}' does not take it. The column 'split' says what is fitted on.")
    if protocol is not None and "protocol" not in model.model_fields:
        raise BadInput(f"--protocol: the task '{task}' does not take it.")
    keys = {key: str(x.absolute()) if isinstance(x, Path) else x for key, x in given.items() if x is not None}
    with as_bad_input(f"--protocol {protocol}" if protocol is not None else "options"):
        return model.model_validate(keys | ({} if protocol is None else {"protocol": {"name": protocol}}))
