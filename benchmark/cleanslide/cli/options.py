"""The arguments and options that several commands share."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from cleanslide.cli.terminal import progress_bars
from cleanslide.errors import BadInput

Answer = TypeVar("Answer")

Study = Annotated[str | None, Argument(metavar="[STUDY]", help="A built-in study's name, or the path of a study.toml.")]
StudyOption = Annotated[str | None, Option("--study", metavar="STUDY", help="Use this study's settings and criteria.")]
_DATASET_HELP = "A built-in data set, or a folder with slides.csv."
Dataset = Annotated[str | None, Option(metavar="D", help=_DATASET_HELP)]
DatasetArgument = Annotated[str, Argument(metavar="D", help=_DATASET_HELP)]
FitOn = Annotated[str | None, Option(metavar="D", help="Fit on this data set, and score all of --dataset with it.")]
Protocol = Annotated[
    str | None, Option(metavar="standard|paper", help="The protocol to use with --dataset.  [default: standard]")
]
DETECTOR_HELP = "A built-in detector or a folder. Write X:PRESET to pick a preset."
Detector = Annotated[str, Argument(metavar="X", help=DETECTOR_HELP)]
DetectorOption = Annotated[str | None, Option(metavar="X", help=DETECTOR_HELP)]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a parameter, or a path for weights. Repeatable.")
]
Weights = Annotated[list[str] | None, Option("--set", metavar="NAME=PATH", help="Use a local copy of weights.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for results, the leaderboard and overlays.")]
Overlays = Annotated[bool, Option(help="Draw a picture of each slide's truth, flags and region.")]
Executor = Annotated[str, Option(metavar="local|slurm", help="Run tasks on this machine, or as Slurm jobs.")]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="Run this many tasks at once, or in each Slurm array.  [default: the cores, up to 4]"),
]


def _optional(kind: type, metavar: str, text: str) -> tuple[Any, None]:
    return Annotated[kind | None, Option(metavar=metavar, help=text)], None


SLURM_OPTIONS = {
    "site": _optional(Path, "FILE", "A site file with defaults for Slurm's jobs."),
    "partition": _optional(str, "NAME", "The partition of Slurm's jobs."),
    "time": _optional(str, "MINUTES|HH:MM:SS", "The time limit of each Slurm job.  [default: 240]"),
    "memory": _optional(str, "SIZE", "The memory of each Slurm job.  [default: 16G]"),
    "cpus": _optional(int, "N", "The cores of each Slurm job.  [default: 4]"),
}
_RUN_OPTIONS: dict[str, tuple[Any, object]] = {
    "runtime": _optional(str, "process|apptainer", "Where X runs.  [default: apptainer if X declares a container]"),
    "image": _optional(Path, "FILE", "Run in this image or sandbox folder, and build none."),
    "host_python": (
        Annotated[bool, Option("--host-python", help="Use this Python's packages in the container.")],
        False,
    ),
    "gpus": _optional(int, "N", "Use this many GPUs, or this many for each Slurm job.  [default: all here]"),
    "batch_size": (Annotated[int, Option(metavar="N", help="The number of windows in each call of the detector.")], 4),
    "timeout": _optional(float, "SECONDS", "The time limit of each call of the detector."),
    "executor": (Executor, "local"),
    "workers": (Workers, None),
    **SLURM_OPTIONS,
}


def run_options(*but: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options that say how detectors are run. It receives them as `**options`."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for name, (kind, default) in _RUN_OPTIONS.items()
            if name not in but
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return extend


def with_progress(call: Callable[..., Answer], arguments: dict[str, Any]) -> Answer:
    """Calls the API with the arguments that were given, and shows its progress."""
    shared = arguments.pop("options", {})
    with progress_bars() as progress:
        return call(**{name: x for name, x in (arguments | shared).items() if x is not None}, progress=progress)


def _values(settings: list[str] | None) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals or not key.isidentifier():
            raise BadInput(f"--set {setting}: write it as KEY=VALUE.")
        try:
            # If "False" stayed text, it would count as true.
            value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            value = text
        own = values.setdefault(key, [])
        own += [value] * (repr(value) not in map(repr, own))
    return values


def params_and_sweep(settings: list[str] | None) -> dict[str, dict[str, Any]]:
    """A key that is given several values is swept."""
    values = _values(settings).items()
    return {
        "params": {key: own[0] for key, own in values if len(own) == 1},
        "sweep": {key: own for key, own in values if len(own) > 1},
    }


def params_of(settings: list[str] | None) -> dict[str, Any]:
    if swept := (found := params_and_sweep(settings))["sweep"]:
        raise BadInput(f"--set {min(swept)}: has several values, and only `run` makes a sweep. Give one.")
    return found["params"]
