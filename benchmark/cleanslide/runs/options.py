"""How a run is carried out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cleanslide.cache.store import Cache
from cleanslide.detection.gpus import visible_gpus
from cleanslide.detection.placement import Placement, Runtime
from cleanslide.detection.process import Settings
from cleanslide.errors import BadInput
from cleanslide.runs.local import LocalExecutor
from cleanslide.runs.plan import Context, Executor, Progress
from cleanslide.runs.site import resources
from cleanslide.runs.slurm import SlurmExecutor
from cleanslide.userfiles import Strict, blaming


class Options(Strict):
    cache: Path | None = None
    runtime: Runtime | None = None
    image: Path | None = None
    host_python: bool = False
    gpus: int | None = Field(None, ge=0)
    executor: Literal["local", "slurm"] = "local"
    workers: int | None = Field(None, ge=1, le=1024)
    batch_size: int = Field(4, ge=1, le=64)
    timeout: float | None = Field(None, gt=0, le=1e7)
    site: Path | None = None
    partition: str | None = None
    time: int | str | None = None
    memory: str | None = None
    cpus: int | None = None
    overlays: bool = True
    progress: Progress | None = None


def checked_options(options: dict[str, Any]) -> Options:
    with blaming("options"):
        checked = Options.model_validate(options)
    for name in ("site", "partition", "time", "memory", "cpus"):
        if checked.executor != "slurm" and getattr(checked, name) is not None:
            raise BadInput(f"--{name} is for Slurm's jobs. Add --executor slurm.")
    return checked


@dataclass(frozen=True)
class Workshop:
    """The options, put to work."""

    options: Options
    context: Context
    placement: Placement
    executor: Executor
    local: Executor  # For checks whose answer should not wait in a queue.

    @property
    def cache(self) -> Cache:
        return self.context.cache

    @property
    def store(self) -> Cache:
        """The usual cache, which holds what was downloaded or built."""
        return self.placement.store


@contextmanager
def workshop(options: Options, cache: Cache | None = None) -> Iterator[Workshop]:
    """With a `cache` of its own, only images and downloads come from the usual one."""
    usual, progress = Cache.open(options.cache), options.progress or (lambda *_: None)
    context = Context(cache or usual, Settings(options.batch_size, options.timeout))
    gpus, slurm = options.gpus, None
    if options.executor == "slurm":
        wishes = resources(options.site, **options.model_dump(include={"partition", "gpus", "time", "memory", "cpus"}))
        gpus, slurm = wishes.gpus, SlurmExecutor(context, wishes, options.workers, progress)
    placement = Placement(
        store=usual,
        runtime=options.runtime,
        image=options.image,
        host_python=options.host_python,
        gpus=gpus,
        remote=slurm is not None,
        progress=progress,
    )
    devices = [] if slurm else visible_gpus()[:gpus]
    with usual.in_use(), LocalExecutor(context, None if slurm else options.workers, devices, progress) as local:
        yield Workshop(options, context, placement, slurm or local, local)
