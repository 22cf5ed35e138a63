"""The resources that a job asks for. They come from a site file, and from options that override it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from cleanslide.userfiles import StrictModel, as_bad_input, read_toml


def _minutes(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.isdigit():
        return int(value)
    # H:M is refused, because Slurm reads it as minutes and seconds, and people as hours and minutes.
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", value)):
        raise ValueError("give minutes, HH:MM:SS or D-HH:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return (days * 24 + hours) * 60 + minutes + bool(seconds)


def _memory(value: object) -> str:
    if not (parts := re.fullmatch(r"(\d+) ?([MGT])I?B?", str(value).upper())):
        raise ValueError("give a number with its unit, such as 32G")
    return "".join(parts.groups())


_RESERVED = {"job-name", "array", "dependency", "output", "error", "clusters", "wait"}
Line = Annotated[str, StringConstraints(pattern=r"^[^\n]*$")]


class Resources(StrictModel):
    partition: Line | None = None
    cpu_partition: Line | None = None  # For tasks that get no GPU. By default the same one.
    gpus: int | None = Field(None, ge=0)
    gpu_type: Line | None = None
    time: Annotated[int, BeforeValidator(_minutes), Field(ge=1)] = 240
    memory: Annotated[str, BeforeValidator(_memory)] = "16G"
    cpus: int = Field(4, ge=1)
    setup: list[str] = []  # Shell lines that run first, such as `module load apptainer`.
    sbatch: dict[Line, Line | int | bool] = {}

    @model_validator(mode="after")
    def _leaves_jobs_in_sight(self) -> Self:
        if taken := {name.replace("_", "-") for name in self.sbatch} & _RESERVED:
            raise ValueError(f"sbatch cannot set '{min(taken)}', by which cleanslide follows its jobs")
        return self


class _SiteFile(StrictModel):
    slurm: Resources = Field(default_factory=Resources)


def resources(site: Path | None, **options: Any) -> Resources:
    usual = platformdirs.user_config_path("cleanslide") / "site.toml"
    path = site or os.environ.get("CLEANSLIDE_SITE") or (usual if usual.exists() else None)
    stated = read_toml(Path(path), _SiteFile).slurm.model_dump() if path else {}
    with as_bad_input("options"):
        return Resources(**(stated | {name: value for name, value in options.items() if value is not None}))
