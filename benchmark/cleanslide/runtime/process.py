"""A detector's process as the harness sees it. It is started for one task, watched, and always cleaned up."""

import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cleanslide.cache.digests import slug
from cleanslide.errors import DetectorFailed, log_tail
from cleanslide.runtime.dependencies import TaskAudit
from cleanslide.runtime.detector import FIT, Detector
from cleanslide.runtime.sandbox import Folders, Forked, Sandbox, fork, open_sandbox
from cleanslide.runtime.worker import wire
from cleanslide.runtime.worker.methods import Methods

Arrays = dict[str, np.ndarray]
Message = tuple[dict[str, Any], Arrays]
Child = subprocess.Popen | Forked


@dataclass(frozen=True)
class Settings:
    """How a detector is driven. None of this may change a number, so none of it is in a cache key."""

    batch_size: int = 4
    timeout_s: float | None = None  # For every call, in place of the manifest's limits.
    devices: str = ""  # The GPUs that the executor gave this task.
    forks: bool = False  # This process runs many tasks and then ends, so it may keep a detector's libraries loaded.
    logs: Path | None = None  # The folder that keeps what detectors print.
    task: str = "task"  # For the names of logs.
    own_process: bool = False  # For debugging: the detector runs in the harness's process.


class Process:
    def __init__(
        self,
        detector: Detector,
        settings: Settings,
        child: Child,
        channel: socket.socket,
        sandbox: Sandbox,
        audit_log: BinaryIO,
        log: Path,
    ) -> None:
        self.detector, self.settings, self.sandbox, self._log = detector, settings, sandbox, log
        self._child, self._channel, self._saw_pixels = child, channel, False
        self.named = sorted({path for stage in detector.stages.values() for path in stage.paths})
        self._audit = TaskAudit(detector.dependencies, audit_log, sandbox.paths, self.named)
        self.last_reply: dict[str, Any] = {}

    def commit(self, stage: str) -> None:
        """Call this before a stage's output is stored. It records what the output rests on, or refuses it."""
        detector, own = self.detector, self.detector.stages[stage]
        detector.check_unchanged(detector.weights.values())
        if fault := self._audit.commit(own.record, detector.stages[FIT].record, own.paths):
            raise DetectorFailed(f"{detector.submission.label} {fault}.")

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._channel.close()
        self._audit.collect(self._saw_pixels, not self.detector.container)
        self._audit.note_writes()

    def call(
        self,
        op: str,
        arrays: Arrays | None = None,
        serve: Callable[[dict[str, Any]], Message] | None = None,
        **arguments: Any,
    ) -> Message:
        """Makes one call and waits for its answer. Meanwhile `serve` answers what the detector asks for."""
        limits = self.detector.manifest.time_limits
        limit_s = self.settings.timeout_s or (limits.fit_s if op == "fit" else limits.call_s)
        deadline = time.monotonic() + limit_s
        doing = {"describe": "its import", "construct": "its constructor"}.get(op, op)
        self._saw_pixels |= op not in ("describe", "construct")
        message: Message = {"op": op, **arguments}, arrays or {}
        while True:
            try:
                reply, answer = self._exchange(message, deadline)
            except TimeoutError:
                self._child.send_signal(signal.SIGUSR1)
                time.sleep(0.2)
                raise self.failure(f"did not finish {doing} in {limit_s:g} s; --timeout sets the limit") from None
            except (EOFError, ConnectionError):
                raise self.failure(f"{self._ending()} in {doing}") from None
            except ValueError as error:
                raise self.failure(f"sent an answer to {doing} that cannot be read: {error}") from None
            if reply.get("op") == "done":
                self.last_reply = reply
                self._audit.collect(self._saw_pixels, not self.detector.container)
                if op == "construct":
                    self._audit.note_writes()
                return reply, answer
            if serve is None:
                raise self.failure(f"read the pool in {doing}. The pool is there during fit only")
            message = serve(reply)

    def _exchange(self, message: Message, deadline: float) -> Message:
        def left_s() -> float:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            return seconds

        self._channel.settimeout(left_s())
        wire.send(self._channel, *message)
        # The socket stays open after the detector's death if one of its own children holds it.
        while not select.select([self._channel], [], [], min(0.5, left_s()))[0]:
            if self._child.poll() is not None:
                raise EOFError
        self._channel.settimeout(left_s())
        return wire.receive(self._channel)

    def _ending(self) -> str:
        try:
            status = self._child.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if self.detector.container and 128 < status < 128 + signal.NSIG:
            status = 128 - status  # The container reports a signal as a shell does.
        if self.detector.container and status == 255:
            return "could not start its container"
        if status == -signal.SIGKILL:
            return "was killed (signal 9, most often for lack of memory)"
        if status < 0:
            return f"was killed (signal {-status}, {signal.strsignal(-status)})"
        return "raised an error" if status == 1 else f"exited with status {status}"

    def failure(self, what: str, kind: type[DetectorFailed] = DetectorFailed) -> DetectorFailed:
        submission = self.detector.submission
        log = log_tail(self._log).replace(self.sandbox.paths["detector"], str(submission.folder))
        whole = f"\n  The whole log: {self._log}" if self.settings.logs and self._log.stat().st_size else ""
        return kind(f"{submission.label} {what}. {log}{whole}")


class OwnProcess(Process):
    """Runs the detector from its own folder in this process, with no time limit. Its errors are raised as they are."""

    def __init__(self, detector: Detector, settings: Settings, folders: Folders) -> None:
        paths = {role: str(path) for role, (path, _) in folders.items()} | {"detector": str(detector.submission.folder)}
        weights = {name: str(path) for name, path in detector.weights.items()}
        self.detector, self.settings, self.sandbox = detector, settings, Sandbox([], {}, Path(), paths, weights)
        self._serve: Callable[[dict[str, Any]], Message] | None = None
        self._methods, self._turn, self.last_reply = Methods(self._ask), threading.Lock(), {}
        # The caller may have imported other modules of the same names, or older forms of these.
        own = {file.stem for file in detector.code.iterdir() if file.suffix == ".py" or (file / "__init__.py").exists()}
        self._hidden = {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] in own}
        self._before = [*sys.path], {*sys.modules}
        importlib.invalidate_caches()

    def _ask(self, request: dict[str, Any]) -> Message:
        if self._serve is None:
            raise self.failure("read the pool after fit. The pool is there during fit only")
        with self._turn:
            return self._serve(request)

    def call(
        self,
        op: str,
        arrays: Arrays | None = None,
        serve: Callable[[dict[str, Any]], Message] | None = None,
        **arguments: Any,
    ) -> Message:
        self._serve, copies = serve, {name: array.copy() for name, array in (arrays or {}).items()}
        reply, answer = self._methods.answer(json.loads(json.dumps({"op": op, **arguments})), copies)
        self.last_reply = reply | {"peak_memory_mb": 0, "detector_versions": {}, "precisions": []}
        return reply, answer

    def commit(self, stage: str) -> None:
        pass

    def close(self) -> None:
        """Forgets the detector's modules, so that the next start reads the files as they are then."""
        sys.path[:], folder = self._before[0], self.detector.submission.folder
        for name in sys.modules.keys() - self._before[1]:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or "/"
            if Path(file).is_relative_to(folder) and "-packages" not in file:
                del sys.modules[name]
        sys.modules |= self._hidden

    def failure(self, what: str, kind: type[DetectorFailed] = DetectorFailed) -> DetectorFailed:
        return kind(f"{self.detector.submission.label} {what}.")


def _start(detector: Detector, settings: Settings, sandbox: Sandbox, channel: int, log: int) -> Child:
    manifest = detector.manifest
    # CUDA does not survive a fork, nor do macOS's own libraries; and a container's mounts are each task's own.
    if manifest.preload and settings.forks and sys.platform == "linux" and not (settings.devices or detector.container):
        limit_s = settings.timeout_s or manifest.time_limits.call_s
        if forked := fork(tuple(manifest.preload), sandbox, [channel, log], limit_s):
            return forked
    streams: dict[str, Any] = {"stdin": channel, "stdout": log, "stderr": log}
    return subprocess.Popen(
        sandbox.command, cwd=sandbox.folder, env=sandbox.environment, start_new_session=True, **streams
    )


@contextmanager
def launch(detector: Detector, settings: Settings, folders: Folders) -> Iterator[Process]:
    """Starts a worker and has it import the detector. Whatever they print goes to a log."""
    detector.check_unchanged(detector.digests)
    keywords = [*detector.params, *detector.weights, *["tuner"] * detector.manifest.tuner]
    if settings.own_process:
        with closing(OwnProcess(detector, settings, folders)) as own:
            own.call("describe", code=own.sandbox.paths["detector"], keywords=keywords)
            yield own
        return
    with open_sandbox(detector, folders, settings.devices) as sandbox, ExitStack() as stack:
        audit_log = stack.enter_context((sandbox.folder / "scratch/audit.log").open("w+b"))
        name = f"{slug(detector.submission.arm_name)}-{settings.task}-{time.strftime('%H%M%S')}-{uuid.uuid4().hex[:6]}"
        path = stack.enter_context(_kept_unless_empty((settings.logs or sandbox.folder) / f"{name}.log"))
        ours, theirs = socket.socketpair()
        with theirs, path.open("wb") as log:
            child = _start(detector, settings, sandbox, theirs.fileno(), log.fileno())
        process = stack.enter_context(closing(Process(detector, settings, child, ours, sandbox, audit_log, path)))
        process.call("describe", code=sandbox.paths["detector"], keywords=keywords, paths=[*map(str, process.named)])
        yield process


@contextmanager
def _kept_unless_empty(log: Path) -> Iterator[Path]:
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield log
    finally:
        with suppress(OSError):
            if not log.stat().st_size:
                log.unlink()
