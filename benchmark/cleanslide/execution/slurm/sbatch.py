"""Submits one job array through submitit, with the resources that the site file and the options ask for."""

import os
import pickle
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from cleanslide.errors import BadInput
from cleanslide.execution.plan import Task, TaskContext
from cleanslide.execution.slurm.jobs import Job, QueuedJob, failure_file, harness_digest, open_array
from cleanslide.runtime.placement import thread_variables
from cleanslide.userfiles import StrictModel, as_bad_input, read_toml

_MAX_TIMEOUTS = 10
_TOO_MANY = re.compile(r"MaxSubmit|job array specification")
_TRANSIENT = re.compile(r"timed out|temporarily|Unable to contact|dependency problem")
# The other SBATCH_* would override the script, and SLURM_* describe an allocation that the caller may be in.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION")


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


class TemporaryRefusal(BadInput):
    """sbatch refused the job, but may take it later."""


class ArrayTooLarge(TemporaryRefusal):
    """sbatch may take a smaller array."""


def submit_array(
    tasks: Sequence[Task],
    after: Sequence[str],
    context: TaskContext,
    resources: Resources,
    at_once: int | None,
    root: Path,
) -> list[QueuedJob]:
    """Submits tasks of one stage. They start when all the jobs in `after` have succeeded."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    first = tasks[0]
    folder = open_array(root, [task.key for task in tasks])
    partition = resources.partition if first.wants_gpu else resources.cpu_partition or resources.partition
    gres = ":".join(filter(None, ["gpu", resources.gpu_type, str(resources.gpus or 1)]))
    threads = " ".join(f"{name}={value}" for name, value in thread_variables(resources.cpus).items())
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        job_name=folder.name,
        comment=first.stage,
        partition=partition,
        gres=gres if first.wants_gpu else None,
        time=resources.time,
        signal_delay_s=min(90, resources.time * 6),
        mem=resources.memory,
        cpus_per_task=resources.cpus,
        srun_args=[f"--cpus-per-task={resources.cpus}"],
        array_parallelism=at_once or len(tasks),
        dependency=":".join(["afterok", *after]) if after else None,
        setup=[f"export {threads}", *resources.setup],
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters={"kill-on-invalid-dep": "yes", "requeue": True, **resources.sbatch},
    )
    jobs = [
        Job(harness_digest(), pickle.dumps((task, context)), failure_file(folder, index))
        for index, task in enumerate(tasks)
    ]
    names = [*_KEPT, *([] if partition else ["SBATCH_PARTITION"])]
    kept = {name: os.environ[name] for name in names if name in os.environ}
    try:
        with submitit.helpers.clean_env():  # submitit takes no environment for sbatch.
            os.environ.update(kept)
            submitted = executor.submit_array(jobs)
    except (FailedJobError, FailedSubmissionError) as error:
        cause = str(error).strip()
        kind = ArrayTooLarge if _TOO_MANY.search(cause) else TemporaryRefusal if _TRANSIENT.search(cause) else BadInput
        if kind is not TemporaryRefusal:  # After a time-out, the job may have been queued all the same.
            shutil.rmtree(folder)
        raise kind(f"sbatch refused a job for '{first.stage}'. Jobs already queued go on. {cause}") from None
    return [QueuedJob(job.job_id, folder, index) for index, job in enumerate(submitted)]
