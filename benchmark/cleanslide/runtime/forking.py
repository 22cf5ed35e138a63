"""Starts workers from a process that has imported the detector's libraries already, which saves seconds a task."""

import os
import select
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from cleanslide.runtime.sandbox import Sandbox, entry_command
from cleanslide.runtime.worker.wire import STATUS

_KEPT = 2  # Each holds some hundreds of megabytes.
_servers: dict[tuple[str, ...], tuple[subprocess.Popen, socket.socket]] = {}


class Forked:
    """The part of `subprocess.Popen` that is needed to watch a forked worker."""

    def __init__(self, report: socket.socket) -> None:
        self._report = report
        self._status: int | None = None
        self.pid = int(report.recv(32))  # A ValueError if the worker died first, and this is its status.

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self._status is None:
            if not select.select([self._report], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("the worker", timeout or 0)
            with self._report:
                self._status = int(self._report.recv(32).removeprefix(STATUS) or -9)
        return self._status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def fork(libraries: tuple[str, ...], sandbox: Sandbox, files: list[int], limit_s: float) -> Forked | None:
    """Returns None if the imports crash or hang. The caller then starts a worker as usual, which shows the cause."""
    if libraries not in _servers:
        if len(_servers) == _KEPT:
            _stop(next(iter(_servers)))
        _servers[libraries] = _start(libraries, sandbox)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.settimeout(limit_s)
    try:
        with theirs:
            scratch = os.fsencode(sandbox.paths["scratch"])
            socket.send_fds(_servers[libraries][1], [scratch], [*files, theirs.fileno()])
        return Forked(ours)
    except BaseException as error:
        ours.close()
        _stop(libraries)
        if isinstance(error, OSError | ValueError):
            return None
        raise


def _start(libraries: tuple[str, ...], sandbox: Sandbox) -> tuple[subprocess.Popen, socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [*entry_command(sandbox.command[0], sandbox.paths["worker"], "forks"), *libraries],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=Path("/"),
            env=sandbox.environment,
        )
    return server, ours


def _stop(libraries: tuple[str, ...]) -> None:
    server, control = _servers.pop(libraries)
    control.close()
    server.kill()
    server.wait()
