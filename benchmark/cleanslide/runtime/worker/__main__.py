"""Runs one detector, and answers the harness's calls on the socket that it was given as standard input."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import wire
from .audit import Audit
from .methods import Methods, Reply
from .resources import torch_lacks_gpu, usage


class Worker:
    def __init__(self, channel: socket.socket, scratch: Path, inherited_kb: int) -> None:
        self._channel, self._lock, self._inherited_kb = channel, scratch / "wire.lock", inherited_kb
        self._audit, self._methods = Audit(scratch), Methods(self._ask)

    def serve(self) -> None:
        while True:
            call, arrays = wire.receive(self._channel)
            if call["op"] == "describe":
                self._audit.start(call["code"], call.pop("paths"))
            reply, arrays = self._methods.answer(call, arrays)
            if self._methods.detector is not None and os.environ.get("CUDA_VISIBLE_DEVICES") and torch_lacks_gpu():
                self._audit.log("gpu", "unused")
            self._audit.log_modules()
            reply |= {"op": "done", "precisions": sorted(self._methods.precisions), **usage(self._inherited_kb)}
            with self._turn():
                wire.send(self._channel, reply, arrays)

    def _ask(self, request: dict[str, Any]) -> Reply:
        with self._turn():
            wire.send(self._channel, request)
            return wire.receive(self._channel)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Takes a lock on the socket, which threads and a data loader's forked processes all share."""
        with self._lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)


def _die_with_the_harness(channel: socket.socket) -> None:
    if sys.platform == "linux":  # Inside a container the parent is not the harness.
        watch = select.poll()
        watch.register(channel, select.POLLHUP)
        watch.poll()
    else:  # On macOS, poll cannot be trusted to wait for a hang-up alone.
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def _pass_breakpoint(*_: object, **__: object) -> None:
    caller = sys._getframe(1)
    place = f"{Path(caller.f_code.co_filename).name}, line {caller.f_lineno}"
    print(f"cleanslide: passed the breakpoint in {place}. To stop there, use `cleanslide debug`.", file=sys.stderr)


def main(inherited_kb: int = 0) -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit(f"cleanslide needs Python 3.10 or later here, and this is {sys.version.split()[0]}")
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.breakpointhook = _pass_breakpoint  # There is no terminal here.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # The harness asks where a detector hangs.
    threading.Thread(target=_die_with_the_harness, args=(channel,), daemon=True).start()
    scratch = Path(sys.argv[1])
    os.chdir(scratch / "tmp")
    try:
        Worker(channel, scratch, inherited_kb).serve()
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        os._exit(1)  # This does not wait for threads that the detector left running.
