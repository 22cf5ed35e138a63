"""A task as it runs on a compute node."""

import pickle
import signal
import threading
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path
from typing import Any

import cleanslide
from cleanslide.cache.digests import digest, file_digest
from cleanslide.cache.store import read_record, write_record
from cleanslide.errors import BadInput, DetectorFailed, TaskFailed
from cleanslide.execution.runner import attempt
from cleanslide.runtime.hardware import visible_gpus

_KINDS = {kind.__name__: kind for kind in (BadInput, DetectorFailed, TaskFailed)}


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
