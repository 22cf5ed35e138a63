"""The options of a run, and the cache and executors that they give."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.execution.local import LocalExecutor
from cleanslide.execution.plan import Executor, Progress, TaskContext
from cleanslide.execution.slurm.executor import SlurmExecutor
from cleanslide.execution.slurm.sbatch import resources
from cleanslide.runtime.placement import Placement, Runtime, visible_gpus
from cleanslide.runtime.process import Settings
from cleanslide.userfiles import StrictModel, as_bad_input


class Options(StrictModel):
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


def checked_options(options: Mapping[str, Any]) -> Options:
    with as_bad_input("options"):
        checked = Options.model_validate(options)
    for name in ("site", "partition", "time", "memory", "cpus"):
        if checked.executor != "slurm" and getattr(checked, name) is not None:
            raise BadInput(f"--{name} is for Slurm's jobs. Add --executor slurm.")
    return checked


@dataclass(frozen=True)
class RunContext:
    """The cache, executor and options of one run."""

    options: Options
    task_context: TaskContext
    placement: Placement
    executor: Executor
    local: Executor  # For checks whose answer should not wait in a queue.

    @property
    def cache(self) -> Cache:
        return self.task_context.cache

    @property
    def logs(self) -> Path | None:
        """The folder of this run's logs, if any detector has printed."""
        folder = self.task_context.settings.logs
        return folder if folder and any(folder.glob("*.log")) else None

    @property
    def store(self) -> Cache:
        """The usual cache, which holds what was downloaded or built."""
        return self.placement.store


@contextmanager
def run_context(given: Mapping[str, Any], cache: Cache | None = None) -> Iterator[RunContext]:
    """If `cache` is given, work goes there, and only images and downloads come from the usual cache."""
    options = checked_options(given)
    usual, progress = Cache.open(options.cache), options.progress or (lambda *_: None)
    logs = usual.root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    context = TaskContext(cache or usual, Settings(options.batch_size, options.timeout, logs=logs))
    gpus, slurm = options.gpus, None
    if options.executor == "slurm":
        wanted = resources(options.site, **options.model_dump(include={"partition", "gpus", "time", "memory", "cpus"}))
        gpus, slurm = wanted.gpus, SlurmExecutor(context, wanted, options.workers, progress)
    placement = Placement(usual, options.runtime, options.image, options.host_python, gpus, bool(slurm), progress)
    devices = [] if slurm else visible_gpus()[:gpus]
    with usual.in_use(), LocalExecutor(context, None if slurm else options.workers, devices, progress) as local:
        yield RunContext(options, context, placement, slurm or local, local)
    with suppress(OSError):
        logs.rmdir()  # Only if nothing was printed.
