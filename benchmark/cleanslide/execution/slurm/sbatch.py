"""Submits one job array, through submitit."""

import os
import pickle
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from cleanslide.errors import BadInput
from cleanslide.execution.plan import Task, TaskContext
from cleanslide.execution.slurm import slurm_queue
from cleanslide.execution.slurm.job import Job, harness_digest
from cleanslide.execution.slurm.site import Resources
from cleanslide.execution.slurm.slurm_queue import QueuedJob
from cleanslide.runtime.hardware import thread_variables

_MAX_TIMEOUTS = 10
_TOO_MANY = re.compile(r"MaxSubmit|job array specification")
_TRANSIENT = re.compile(r"timed out|temporarily|Unable to contact|dependency problem")
# The other SBATCH_* would override the script, and SLURM_* describe an allocation that the caller may be in.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION")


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
    folder = slurm_queue.open_array(root, [task.key for task in tasks])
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
        Job(harness_digest(), pickle.dumps((task, context)), slurm_queue.failure_file(folder, index))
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
