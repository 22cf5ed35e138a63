"""Submits one job array, through submitit."""

import os
import pickle
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from cleanslide.detection.machine import thread_variables
from cleanslide.errors import BadInput
from cleanslide.runs import ledger
from cleanslide.runs.job import Job, harness_digest
from cleanslide.runs.ledger import Ticket
from cleanslide.runs.plan import Context, Task
from cleanslide.runs.site import Resources

_MAX_TIMEOUTS = 10
_TOO_MANY = re.compile(r"MaxSubmit|job array specification")
_PASSING = re.compile(r"timed out|temporarily|Unable to contact|dependency problem")
# The other SBATCH_* would override the script, and SLURM_* describe an allocation that the caller may be in.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION")


class NotNow(BadInput):
    """A refusal that may pass."""


class TooMany(NotNow):
    """A smaller array may be taken."""


def submit_array(
    tasks: Sequence[Task], after: Sequence[str], context: Context, wishes: Resources, at_once: int | None, root: Path
) -> list[Ticket]:
    """The tasks are of one stage. They start when the jobs in `after` have all ended well."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    first = tasks[0]
    folder = ledger.open_array(root, [task.key for task in tasks])
    partition = wishes.partition if first.wants_gpu else wishes.cpu_partition or wishes.partition
    gres = ":".join(filter(None, ["gpu", wishes.gpu_type, str(wishes.gpus or 1)]))
    threads = " ".join(f"{name}={value}" for name, value in thread_variables(wishes.cpus).items())
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        job_name=folder.name,
        comment=first.stage,
        partition=partition,
        gres=gres if first.wants_gpu else None,
        time=wishes.time,
        signal_delay_s=min(90, wishes.time * 6),
        mem=wishes.memory,
        cpus_per_task=wishes.cpus,
        srun_args=[f"--cpus-per-task={wishes.cpus}"],
        array_parallelism=at_once or len(tasks),
        dependency=":".join(["afterok", *after]) if after else None,
        setup=[f"export {threads}", *wishes.setup],
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters={"kill-on-invalid-dep": "yes", "requeue": True, **wishes.sbatch},
    )
    jobs = [
        Job(harness_digest(), pickle.dumps((task, context)), ledger.failure_file(folder, index))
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
        kind = TooMany if _TOO_MANY.search(cause) else NotNow if _PASSING.search(cause) else BadInput
        if kind is not NotNow:  # After a time-out, the job may have been queued all the same.
            shutil.rmtree(folder)
        raise kind(f"sbatch refused a job for '{first.stage}'. Jobs already queued go on. {cause}") from None
    return [Ticket(job.job_id, folder, index) for index, job in enumerate(submitted)]
