"""Runs a plan as Slurm job arrays with dependencies."""

import pickle
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from cleanslide.cache.store import lock
from cleanslide.detection.machine import thread_variables
from cleanslide.detection.order import batches
from cleanslide.errors import BadInput, TaskFailed
from cleanslide.logs import tail_of
from cleanslide.runs import ledger
from cleanslide.runs.job import Job, harness_digest, read_failure
from cleanslide.runs.ledger import Ticket
from cleanslide.runs.plan import Context, Executor, Plan, Progress, without_failed
from cleanslide.runs.site import Resources

TRIES = 3
_MAX_ARRAY = 1000  # Slurm's default limit is 1,001.
_MAX_TIMEOUTS = 10
_POLL_S = (0.5, 20)


class SlurmExecutor(Executor):
    def __init__(self, context: Context, resources: Resources, at_once: int | None, progress: Progress) -> None:
        # submitit's own choice of executor would run everything on the login node, without a word.
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise BadInput(f"--executor slurm: {missing[0]} is not on PATH. Run this on a cluster's login node.")
        self._context, self._resources, self._at_once, self._progress = context, resources, at_once, progress
        self._root = context.cache.root / "slurm"
        self._tickets: dict[str, Ticket] = {}

    def execute(self, plan: Plan) -> dict[str, Exception]:
        try:
            return self._follow(plan)
        except (KeyboardInterrupt, BadInput):
            # Not on a hang-up or a kill: jobs outlive a lost shell.
            ledger.cancel(ticket for key, ticket in ledger.queued(self._root).items() if key in plan.tasks)
            raise

    def _follow(self, plan: Plan) -> dict[str, Exception]:
        left = plan.pending()
        totals = Counter(plan.tasks[key].stage for key in left)
        finished, deaths = Counter[str](), Counter[str]()
        failures: dict[str, Exception] = {}
        self._tickets, pause_s = {}, _POLL_S[0]
        while left:
            with lock(self._root):
                live = ledger.queued(self._root)
                for key in [key for key in left if key not in live]:
                    if key not in left:
                        continue
                    # One with no ticket may have been finished by an earlier command's job, a moment ago.
                    if plan.tasks[key].done():
                        finished[plan.tasks[key].stage] += 1
                        del left[key]
                        pause_s = _POLL_S[0]
                    elif key in self._tickets and (error := self._cause(plan, key, left, deaths)):
                        failures = dict.fromkeys(left[key], error) | failures
                        left = without_failed(left, failures)
                ledger.cancel(live[key] for key in self._tickets if key in live and key not in left)
                self._tickets = {key: live[key] for key in left if key in live}
                self._submit(plan, left)
            for stage, total in totals.items():
                self._progress(stage, finished[stage], total)
            if left:
                time.sleep(pause_s)
                pause_s = min(pause_s * 1.1, _POLL_S[1])
        return failures

    def _cause(self, plan: Plan, key: str, left: dict[str, set[str]], deaths: Counter[str]) -> Exception | None:
        """Why a job left the queue with its task undone, or None if the task is to be tried again."""
        ticket = self._tickets[key]
        if error := read_failure(ticket.failure_file):
            return error
        # Slurm drops a job when one that it waits for dies, which is no fault of its own.
        if ticket.log.exists() or not any(needed in left for needed in plan.needs[key]):
            deaths[key] += 1
        if deaths[key] < TRIES:
            return None
        log = (
            f"{ticket.log}: {tail_of(ticket.log)}"
            if ticket.log.exists()
            else "It wrote no log: can the nodes reach the cache?"
        )
        return TaskFailed(f"{plan.tasks[key].stage}: its job died {TRIES} times. Check --memory and --time. {log}")

    def _submit(self, plan: Plan, left: dict[str, set[str]]) -> None:
        """An array waits and fails as a whole, so each holds tasks of one stage and depth that serve the same goals."""
        depths: dict[str, int] = {}
        arrays = defaultdict(list)
        for key, goals in left.items():
            task, needs = plan.tasks[key], plan.needs[key] & left.keys()
            depths[key] = 1 + max((depths[needed] for needed in needs), default=0)
            if key not in self._tickets:
                arrays[depths[key], task.stage, task.wants_gpu, tuple(sorted(goals)) if needs else ()].append(key)
        for _, keys in sorted(arrays.items()):
            for part in batches(keys, _MAX_ARRAY):
                after = {self._tickets[needed].job_id for key in part for needed in plan.needs[key] if needed in left}
                self._submit_array(plan, part, sorted(after))

    def _submit_array(self, plan: Plan, keys: Sequence[str], after: list[str]) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        wishes, task = self._resources, plan.tasks[keys[0]]
        folder = ledger.open_array(self._root, keys)
        gres = ":".join(filter(None, ["gpu", wishes.gpu_type, str(wishes.gpus or 1)]))
        threads = " ".join(f"{name}={value}" for name, value in thread_variables(wishes.cpus).items())
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=folder.name,
            comment=task.stage,
            partition=wishes.partition if task.wants_gpu else wishes.cpu_partition or wishes.partition,
            gres=gres if task.wants_gpu else None,
            time=wishes.time,
            signal_delay_s=min(90, wishes.time * 6),
            mem=wishes.memory,
            cpus_per_task=wishes.cpus,
            srun_args=[f"--cpus-per-task={wishes.cpus}"],
            array_parallelism=self._at_once or _MAX_ARRAY,
            dependency=":".join(["afterok", *after]) if after else None,
            setup=[f"export {threads}", *wishes.setup],
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={"kill-on-invalid-dep": "yes", "requeue": True, **wishes.sbatch},
        )
        jobs = [
            Job(harness_digest(), pickle.dumps((plan.tasks[key], self._context)), ledger.failure_file(folder, index))
            for index, key in enumerate(keys)
        ]
        try:
            submitted = executor.submit_array(jobs)
        except (FailedJobError, FailedSubmissionError) as error:
            raise BadInput(
                f"sbatch refused the job, so check its partition, GPUs, time and memory. {error}".strip()
            ) from None
        self._tickets |= {
            key: Ticket(job.job_id, folder, index) for index, (key, job) in enumerate(zip(keys, submitted, strict=True))
        }
