"""Which tasks are in Slurm's queue.

An array's task keys are written down before it is submitted, under a name that the job then carries. So the queue
itself is the record, and a command that dies at any moment leaves nothing to be submitted twice.
"""

import getpass
import os
import subprocess
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.cache.store import read_record, write_record
from cleanslide.errors import TaskFailed

_PREFIX = "cleanslide-"
_DEAD = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")
_RETRY_PAUSES_S = (1, 5, 15, 30, 60, 120)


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
