"""Runs a plan as Slurm job arrays with dependencies."""

import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from cleanslide.cache.store import lock
from cleanslide.errors import BadInput, TaskFailed, log_tail
from cleanslide.execution.plan import Executor, Plan, Progress, Task, TaskContext, without_failed
from cleanslide.execution.slurm.jobs import Queue, QueuedJob, cancel, read_failure, read_queue
from cleanslide.execution.slurm.sbatch import ArrayTooLarge, Resources, TemporaryRefusal, submit_array
from cleanslide.runtime.batches import batches

TRIES = 3
_MAX_ARRAY = 1000  # Slurm's default limit is 1,001.
_MAX_REFUSALS = 15
_POLL_S = (0.5, 20)
_VISIBLE_WITHIN_S = 120  # NFS may go on saying for a minute that a new file is not there.
# Slurm accepts such a job, and leaves it pending for ever.
_NEVER_STARTS = re.compile(r"Partition(TimeLimit|Config)|BadConstraints|Invalid|JobHeldAdmin|Max\w*Per(Job|Limit|Node)")


class SlurmExecutor(Executor):
    def __init__(self, context: TaskContext, resources: Resources, at_once: int | None, progress: Progress) -> None:
        # submitit's own choice of executor would run everything on the login node, silently.
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise BadInput(f"--executor slurm: {missing[0]} is not on PATH. Run this on a cluster's login node.")
        self._root, self._progress = context.cache.root / "slurm", progress
        self._submit = partial(submit_array, context=context, resources=resources, at_once=at_once, root=self._root)

    def execute(self, plan: Plan) -> dict[str, Exception]:
        submission = _PlanSubmission(plan, self._submit)
        totals, pause_s = Counter(plan.tasks[key].stage for key in submission.left), _POLL_S[0]
        try:
            while waiting := len(submission.left):
                with lock(self._root):
                    submission.advance(read_queue(self._root))
                for stage, total in totals.items():
                    self._progress(stage, submission.finished[stage], total)
                pause_s = _POLL_S[0] if len(submission.left) < waiting else min(pause_s * 1.1, _POLL_S[1])
                time.sleep(pause_s if submission.left else 0)
        except KeyboardInterrupt:
            # Only Ctrl-C cancels jobs. They outlive a lost shell.
            cancel(job for key, job in read_queue(self._root).live.items() if key in plan.tasks)
            raise
        return submission.failures


class _PlanSubmission:
    """Submits one plan's tasks, and follows them through the queue."""

    def __init__(self, plan: Plan, submit: Callable[[Sequence[Task], Sequence[str]], list[QueuedJob]]) -> None:
        self._plan, self._submit_array = plan, submit
        self.left = plan.pending()
        self.failures: dict[str, Exception] = {}
        self.finished, self._deaths = Counter[str](), Counter[str]()
        self._jobs: dict[str, QueuedJob] = {}
        self._completed_at: dict[str, float] = {}
        self._array_size, self._refusals = _MAX_ARRAY, 0

    def advance(self, queue: Queue) -> None:
        followed = {}
        for key in list(self.left):
            if key in self.left and (job := self._review(key, queue)):
                followed[key] = job
        ours = self._jobs | followed
        cancel(job for key, job in queue.live.items() if key in ours and key not in self.left)
        self._jobs = {key: job for key, job in followed.items() if key in self.left}
        try:
            self._submit_rest()
            self._refusals = 0
        except TemporaryRefusal as refusal:
            # While jobs of ours are queued, room will come.
            self._refusals = 0 if self._jobs else self._refusals + 1
            if self._refusals == _MAX_REFUSALS:
                raise BadInput(*refusal.problems) from None

    def _review(self, key: str, queue: Queue) -> QueuedJob | None:
        """Returns the job to keep waiting for, or None if the task is done, has failed or must be submitted."""
        task, last = self._plan.tasks[key], self._jobs.get(key)
        if live := queue.live.get(key):
            if _NEVER_STARTS.search(live.reason):
                cause = f"Slurm will not start its job: {live.reason}. Check --partition, --time, --memory and --gpus."
                self._fail(key, TaskFailed(f"{task.stage}: {cause}"))
            elif "requeued held" in live.reason:  # Its node could not launch it. This counts as a death next time.
                cancel([live])
            return live
        if task.done():
            self.finished[task.stage] += 1
            del self.left[key]
        elif last and last.job_id in queue.completed and self._may_yet_show(last):
            return last
        elif last and (error := read_failure(last.failure_file) or self._death(key, last)):
            self._fail(key, error)
        return None

    def _may_yet_show(self, job: QueuedJob) -> bool:
        return time.monotonic() - self._completed_at.setdefault(job.job_id, time.monotonic()) < _VISIBLE_WITHIN_S

    def _fail(self, key: str, error: Exception) -> None:
        self.failures = dict.fromkeys(self.left[key], error) | self.failures
        self.left = without_failed(self.left, self.failures)

    def _death(self, key: str, job: QueuedJob) -> Exception | None:
        # Slurm drops a job when one that its array waits for dies, which is no fault of its own.
        if job.log.exists() or not any(needed in self.left for needed in self._plan.needs[key]):
            self._deaths[key] += 1
        if self._deaths[key] < TRIES:
            return None
        log = f"{job.log}: {log_tail(job.log)}" if job.log.exists() else "It wrote no log: can nodes reach the cache?"
        return TaskFailed(
            f"{self._plan.tasks[key].stage}: its job died {TRIES} times. Check --memory and --time. {log}"
        )

    def _submit_rest(self) -> None:
        """An array waits and fails as a whole, so each holds tasks of one stage and depth that serve the same goals."""
        plan, depths, arrays = self._plan, dict[str, int](), defaultdict(list)
        for key, goals in self.left.items():
            task, needs = plan.tasks[key], plan.needs[key] & self.left.keys()
            depths[key] = 1 + max((depths[needed] for needed in needs), default=0)
            if key not in self._jobs:
                arrays[depths[key], task.stage, task.wants_gpu, tuple(sorted(goals)) if needs else ()].append(key)
        for _, keys in sorted(arrays.items()):
            for part in batches(keys, self._array_size):
                after = {self._jobs[needed].job_id for key in part for needed in plan.needs[key] & self.left.keys()}
                try:
                    jobs = self._submit_array([plan.tasks[key] for key in part], sorted(after))
                except ArrayTooLarge:
                    self._array_size = max(1, len(part) // 2)
                    raise
                self._jobs.update(zip(part, jobs, strict=True))
