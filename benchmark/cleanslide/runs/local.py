"""Runs a plan in processes on this machine."""

import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

from cleanslide.detection.machine import cores, thread_variables
from cleanslide.errors import TaskFailed
from cleanslide.runs.plan import Context, Executor, Plan, Progress, without_failed
from cleanslide.runs.runner import GRACE_S

MAX_DEFAULT_WORKERS = 4
_MEMORY_MB_A_WORKER = 1400


class _Runner:
    """Started as a program, since multiprocessing would run a caller's script a second time."""

    def __init__(self, threads: int) -> None:
        ours, theirs = socket.socketpair()
        home = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append({home!r}); from cleanslide.runs.runner import main; main()"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=thread_variables(threads) | dict(os.environ),
                start_new_session=True,
            )
        self.connection = Connection(ours.detach())
        self.key: str | None = None
        self.device = ""
        self.share = 0.0

    def reply(self) -> float | Exception | None:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            cause = "was killed, most often for lack of memory" if status == -9 else f"ended with status {status}"
            return TaskFailed(f"A process of cleanslide {cause}. Finished work is kept.")

    def reap(self) -> None:
        self.connection.close()
        try:
            self.process.wait(GRACE_S + 1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class LocalExecutor(Executor):
    def __init__(self, context: Context, workers: int | None, devices: list[str], progress: Progress) -> None:
        self._context, self._progress = context, progress
        self._workers = workers or max(min(cores(), MAX_DEFAULT_WORKERS), len(devices))
        self._devices = devices
        self._runners: list[_Runner] = []
        self._totals, self._finished = Counter[str](), Counter[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop(self._runners)

    def _stop(self, runners: list[_Runner]) -> None:
        self._runners = [runner for runner in self._runners if runner not in runners]
        for runner in runners:
            runner.connection.close()
        for runner in runners:
            runner.reap()

    def execute(self, plan: Plan) -> dict[str, Exception]:
        left = plan.pending()
        self._totals, self._finished = Counter(plan.tasks[key].stage for key in left), Counter()
        failures: dict[str, Exception] = {}
        while left:
            self._start_ready(plan, left)
            busy = {runner.connection: runner for runner in self._runners if runner.key}
            runner = next(busy[ready] for ready in wait(list(busy)) if isinstance(ready, Connection))
            key, reply = str(runner.key), runner.reply()
            stage = plan.tasks[key].stage
            if isinstance(reply, float):
                runner.share = reply
            elif reply is None:
                runner.key = None
                self._finished[stage] += 1
                del left[key]
            else:
                runner.key = None
                failures = dict.fromkeys(left[key], reply) | failures
                left = without_failed(left, failures)
                self._stop([r for r in self._runners if r.process.poll() is not None and not r.key])
                self._stop([r for r in self._runners if r.key and r.key not in left])
            self._show(plan, stage)
        return failures

    def _show(self, plan: Plan, stage: str) -> None:
        running = sum(runner.share for runner in self._runners if runner.key and plan.tasks[runner.key].stage == stage)
        self._progress(stage, self._finished[stage] + running, self._totals[stage])

    def _start_ready(self, plan: Plan, left: dict[str, set[str]]) -> None:
        for key in left:
            running = [runner.key for runner in self._runners if runner.key]
            if len(running) == self._workers:
                return
            if key in running or any(needed in left for needed in plan.needs[key]):
                continue
            memory_mb = sum(plan.tasks[each].memory_mb for each in (*running, key))
            if running and memory_mb > self._workers * _MEMORY_MB_A_WORKER:
                continue
            # A task has its GPU to itself.
            taken = {runner.device for runner in self._runners if runner.key}
            free = [device for device in self._devices if device not in taken] if plan.tasks[key].wants_gpu else [""]
            if not free:
                continue
            if len(running) == len(self._runners):
                self._runners.append(_Runner(max(1, cores() // self._workers)))
            runner = next(runner for runner in self._runners if not runner.key)
            runner.key, runner.device, runner.share = key, free[0], 0.0
            self._show(plan, plan.tasks[key].stage)
            with suppress(ConnectionError):  # Its death shows when its reply is read.
                runner.connection.send((plan.tasks[key], self._context.on(runner.device)))
