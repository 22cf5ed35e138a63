"""Runs a plan on this machine, in processes that each take one task after another."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

from cleanslide.errors import BadInput, DetectorFailed, TaskFailed
from cleanslide.execution.plan import Executor, Plan, Progress, Task, TaskContext, without_failed
from cleanslide.runtime.placement import Gpu, cores, thread_variables

GRACE_S = 5
MAX_DEFAULT_WORKERS = 4
_MEMORY_MB_A_WORKER = 1400


def attempt(
    task: Task, context: TaskContext, report: Callable[[float], object], passed: tuple[type[Exception], ...] = ()
) -> Exception | None:
    """Runs a task, and returns what stopped it in a form that can be sent to another process.

    Errors of the kinds in `passed` are raised.
    """
    try:
        named = replace(context.settings, task=task.stage.lower().replace(" ", "-"))
        for share in task.run(replace(context, settings=named)):
            report(share)
    except passed:
        raise
    except (BadInput, DetectorFailed, TaskFailed) as error:
        return error
    except (OSError, MemoryError) as error:
        return TaskFailed(f"{task.stage} failed: {error or 'out of memory'}. Finished work is kept.")
    except Exception:
        return TaskFailed(f"{task.stage} failed inside cleanslide:\n{traceback.format_exc()}")
    return None


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    orders: queue.Queue[tuple[Task, TaskContext]] = queue.Queue()

    def listen() -> None:
        # The connection closes when the run ends, however it ends. This process must not outlive it.
        try:
            while True:
                orders.put(connection.recv())
        except (EOFError, OSError):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(GRACE_S)
        except Exception:
            traceback.print_exc()
        os._exit(1)

    def leave(*_: object) -> None:
        # An exception unwinds the task, which stops a running detector and removes its scratch folder.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            task, context = orders.get()
            connection.send(attempt(task, context, lambda share: connection.send(float(share))))
    except (SystemExit, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()


class _Runner:
    """A process that runs tasks.

    It is started as a program, because multiprocessing would rerun the caller's script.
    """

    def __init__(self, threads: int) -> None:
        ours, theirs = socket.socketpair()
        home = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append({home!r}); from cleanslide.execution.local import main; main()"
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
        self.shared_gpu = False  # Whether it has shared its GPU at any time in its present task.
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
    def __init__(self, context: TaskContext, workers: int | None, gpus: list[Gpu], progress: Progress) -> None:
        self._context, self._progress = context, progress
        self._workers = workers or max(min(cores(), MAX_DEFAULT_WORKERS), len(gpus))
        self._gpu_memory_gb = {gpu.id: gpu.memory_gb for gpu in gpus}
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
            elif runner.shared_gpu and type(reply) is DetectorFailed:  # Its subclasses mean wrong output.
                # The others may have left it too little memory. It runs again, and from now on each task runs alone.
                runner.key = None
                self._gpu_memory_gb = dict.fromkeys(self._gpu_memory_gb, 0)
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
            device = self._gpu_for(plan.tasks[key], plan) if plan.tasks[key].wants_gpu else ""
            if device is None:
                continue
            if len(running) == len(self._runners):
                self._runners.append(_Runner(max(1, cores() // self._workers)))
            runner = next(runner for runner in self._runners if not runner.key)
            runner.key, runner.device, runner.share = key, device, 0.0
            for each in (together := self._on(device) if device else [runner]):
                each.shared_gpu = len(together) > 1
            self._show(plan, plan.tasks[key].stage)
            with suppress(ConnectionError):  # Its death shows when its reply is read.
                runner.connection.send((plan.tasks[key], self._context.on(device, forks=True)))

    def _on(self, device: str) -> list[_Runner]:
        return [runner for runner in self._runners if runner.key and runner.device == device]

    def _gpu_for(self, task: Task, plan: Plan) -> str | None:
        """Tasks that state their memory share a GPU, so that one computes while another loads, compiles or saves."""
        for device in sorted(self._gpu_memory_gb, key=lambda device: len(self._on(device))):
            others = [plan.tasks[str(runner.key)] for runner in self._on(device)]
            wanted_gb = sum(each.drives.gpu_memory_gb for each in (task, *others) if each.drives)
            if not others or wanted_gb <= self._gpu_memory_gb[device]:
                return device
        return None
