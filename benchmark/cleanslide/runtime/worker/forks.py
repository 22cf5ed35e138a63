"""Imports a detector's libraries once, and forks a fresh worker for each task. It never meets any data."""

from __future__ import annotations

import importlib
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress

from .__main__ import main as work
from .resources import memory_kb
from .wire import STATUS

_MAX_PATH_BYTES = 4096


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    for name in sys.argv[1:]:
        with suppress(Exception):  # The detector meets the same error, and it is shown with its log.
            importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        scratch, files, _, _ = socket.recv_fds(control, _MAX_PATH_BYTES, 3)
        if not scratch:
            os._exit(0)
        held_kb = memory_kb("VmRSS")
        if not os.fork():
            control.close()
            _keep(os.fsdecode(scratch), held_kb, *files)
        for file in files:
            os.close(file)


def _keep(scratch: str, held_kb: int, channel: int, log: int, report: int) -> None:
    """Only a parent learns how a process ended, so each worker has one that passes it on."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if worker := os.fork():
            os.close(channel)
            os.write(report, STATUS + b"%d" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
        else:
            os.setsid()
            os.write(report, b"%d" % os.getpid())
            for source, target in ((channel, 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            for file in (channel, log, report):
                os.close(file)
            _start_afresh(scratch)
            work(held_kb - memory_kb("VmRSS"))  # A fork's own figure leaves out the libraries' pages.
    finally:
        os._exit(1)


def _start_afresh(scratch: str) -> None:
    sys.argv[1:] = [scratch]
    os.environ["TMPDIR"], tempfile.tempdir = f"{scratch}/tmp", None
    # Otherwise a detector that forgets its seed would draw the same numbers in every task, and look repeatable.
    for name in ("numpy.random", "torch"):
        if library := sys.modules.get(name):
            library.seed()
