"""The arguments and options that several commands share."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from cleanslide.errors import BadInput

Answer = TypeVar("Answer")

Study = Annotated[str | None, Argument(metavar="[STUDY]", help="A built-in study's name, or the path of a study.toml.")]
StudyOption = Annotated[str | None, Option("--study", metavar="STUDY", help="The study whose terms apply.")]
_DATASET = "A built-in data set, or a folder with slides.csv."
Dataset = Annotated[str | None, Option(metavar="D", help=_DATASET)]
DatasetArgument = Annotated[str, Argument(metavar="D", help=_DATASET)]
FitOn = Annotated[str | None, Option(metavar="D", help="Fit on this data set, and score all of --dataset with it.")]
_DETECTOR = "A built-in detector or a folder; X:PRESET picks a preset."
Detector = Annotated[str, Argument(metavar="X", help=_DETECTOR)]
DetectorOption = Annotated[str | None, Option(metavar="X", help=_DETECTOR)]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter, or a path for weights. Repeatable.")
]
Weights = Annotated[list[str] | None, Option("--set", metavar="NAME=PATH", help="A local copy of weights.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where results, the leaderboard and overlays go.")]
Overlays = Annotated[bool, Option(help="Draw a picture of each slide's truth, flags and region.")]

Runtime = Annotated[
    str | None, Option(metavar="process|apptainer", help="[default: apptainer if X declares a container]")
]
Image = Annotated[Path | None, Option(metavar="FILE", help="Run in this image or sandbox folder, and build none.")]
HostPython = Annotated[bool, Option("--host-python", help="Mount this Python and its packages into the container.")]
Gpus = Annotated[
    int | None, Option(metavar="N", help="GPUs to spread over [default: all]; on Slurm, for each detector job.")
]
BatchSize = Annotated[int, Option(metavar="N", help="Windows in each call of the detector.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The limit for each call of the detector.")]

Executor = Annotated[str, Option(metavar="local|slurm", help="Where tasks run.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Tasks at once [default: the cores, up to 4]; on Slurm, in each array.")
]
Site = Annotated[Path | None, Option(metavar="FILE", help="Slurm: a site file with defaults for the next four.")]
Partition = Annotated[str | None, Option(metavar="NAME", help="Slurm: the partition.")]
Time = Annotated[str | None, Option(metavar="MINUTES|HH:MM:SS", help="Slurm: each job's time.  [default: 240]")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Slurm: each job's memory.  [default: 16G]")]
Cpus = Annotated[int | None, Option(metavar="N", help="Slurm: each job's cores.  [default: 4]")]


_RUN_OPTIONS: dict[str, tuple[Any, object]] = {
    "runtime": (Runtime, None),
    "image": (Image, None),
    "host_python": (HostPython, False),
    "gpus": (Gpus, None),
    "batch_size": (BatchSize, 4),
    "timeout": (Timeout, None),
    "executor": (Executor, "local"),
    "workers": (Workers, None),
    "site": (Site, None),
    "partition": (Partition, None),
    "time": (Time, None),
    "memory": (Memory, None),
    "cpus": (Cpus, None),
}


def run_options(*but: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options that say how detectors are run, as its `**options`."""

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
    from cleanslide.cli.progress import progress_bars

    shared = arguments.pop("options", {})
    with progress_bars() as progress:
        return call(**arguments, **shared, progress=progress)


def params_of(settings: list[str] | None) -> dict[str, Any]:
    params = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals or not key.isidentifier():
            raise BadInput(f"--set {setting}: write it as KEY=VALUE.")
        try:
            # As text, "False" would be true.
            params[key] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            params[key] = text
    return params
