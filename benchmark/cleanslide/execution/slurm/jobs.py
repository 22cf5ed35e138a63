"""A task as a Slurm job: how it runs on a compute node, and how it is found again in the queue."""

import getpass
import os
import pickle
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path
from typing import Any

import cleanslide
from cleanslide.cache.digests import digest, file_digest
from cleanslide.cache.store import read_record, write_record
from cleanslide.errors import BadInput, DetectorFailed, TaskFailed
from cleanslide.execution.local import attempt
from cleanslide.runtime.placement import visible_gpus

_PREFIX = "cleanslide-"
_DEAD = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")
_RETRY_PAUSES_S = (1, 5, 15, 30, 60, 120)
_KINDS = {kind.__name__: kind for kind in (BadInput, DetectorFailed, TaskFailed)}


@dataclass(frozen=True)
class QueuedJob:
    job_id: str
    folder: Path  # The folder with its array's keys, logs and failures.
    index: int
    reason: str = ""  # Why it is pending, as Slurm puts it.

    @property
    def failure_file(self) -> Path:
        return failure_file(self.folder, self.index)

    @property
    def log(self) -> Path:
        return self.folder / f"{self.job_id}_0_log.out"


def failure_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.failure.json"


def open_array(root: Path, keys: Sequence[str]) -> Path:
    """Creates the folder of a new array. The job gets the folder's name."""
    folder = root / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
    write_record(folder / "keys.json", keys)
    return folder


@dataclass(frozen=True)
class Queue:
    live: dict[str, QueuedJob]  # Waiting and running tasks, by key.
    completed: set[str]  # Jobs that ended well in the last few minutes.


def read_queue(root: Path) -> Queue:
    """Asks squeue, because on a cluster without accounting nothing else shows that a job has died."""
    queue = Queue({}, set())
    keys: dict[str, list[str]] = {}
    for line in _squeue().splitlines():
        job_id, state, reason, name = line.strip().split("|", 3)
        if name.startswith(_PREFIX) and name not in keys:
            keys[name] = read_record(root / name / "keys.json") or []  # The job may belong to another cache.
        if state == "COMPLETED":
            queue.completed.add(job_id)
        elif state not in _DEAD and keys.get(name):
            index = int(job_id.partition("_")[2] or 0)
            queue.live[keys[name][index]] = QueuedJob(job_id, root / name, index, reason if state == "PENDING" else "")
    return queue


def _squeue() -> str:
    command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r|%j"]
    command.append(f"--user={getpass.getuser()}")
    # The user's own defaults could hide jobs, which would then be taken for dead.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    for pause_s in _RETRY_PAUSES_S:
        answer = subprocess.run(command, capture_output=True, text=True, env=environment)
        if not answer.returncode:
            return answer.stdout
        time.sleep(pause_s)
    raise TaskFailed(
        f"squeue does not answer: {answer.stderr.strip()}. Jobs go on; run the command again to follow them."
    )


def cancel(jobs: Iterable[QueuedJob]) -> None:
    if ids := [job.job_id for job in jobs]:
        subprocess.run(["scancel", "--quiet", *ids], capture_output=True)


@once
def harness_digest() -> str:
    return digest([file_digest(file) for file in sorted(Path(cleanslide.__file__).parent.rglob("*.py"))])


@dataclass(frozen=True)
class Job:
    harness: str  # Code is pickled by reference, so the node would run whatever is installed when the job starts.
    work: bytes  # The task and its context, which are not unpickled until the code is known to be the same.
    failure_file: Path

    def __call__(self) -> None:
        # Slurm ends or pre-empts a job by signalling all its processes. A detector that dies of that has not failed.
        terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        self.failure_file.unlink(missing_ok=True)
        if error := self._run():
            if not terminated.wait(1):
                kind = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
                write_record(self.failure_file, [kind, error.args])
            raise error  # Then Slurm does not start the jobs that wait for this one.

    def _run(self) -> Exception | None:
        from submitit.core.utils import UncompletedJobError

        if harness_digest() != self.harness:
            return TaskFailed("cleanslide changed after the job was submitted. Run the command again.")
        task, context = pickle.loads(self.work)
        if task.wants_gpu:
            if not (gpus := visible_gpus()):
                return TaskFailed(
                    "The job asked for a GPU, but its node shows none. Check the partition and nvidia-smi."
                )
            context = context.on(",".join(gpu.id for gpu in gpus))
        try:
            with context.cache.in_use():
                return attempt(task, context, lambda _: None, passed=(UncompletedJobError,))
        except UncompletedJobError:
            return TaskFailed(f"{task.stage}: met its time limit again and again. Raise --time, or write checkpoints.")

    def checkpoint(self) -> Any:
        """submitit queues a job again at its time limit only if this exists. The cache holds all the state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def read_failure(path: Path) -> Exception | None:
    found = read_record(path)
    return _KINDS[found[0]](*found[1]) if found else None
