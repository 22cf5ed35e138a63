"""Lays out what a detector's process can reach, and starts the process there, anew or by a fork."""

import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cleanslide.runtime.containers import Container, Mount
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.fingerprint import files_under
from cleanslide.runtime.placement import THREAD_VARIABLES
from cleanslide.runtime.worker.wire import STATUS

_WORKER = Path(__file__).with_name("worker")
# Only these variables enter a container. An older OpenBLAS is slow on a new processor unless it is told the type.
_TUNING = (*THREAD_VARIABLES, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_INSIDE = "/cleanslide"
Folders = Mapping[str, tuple[Path, bool]]  # By role: a folder of the cache, and whether it may be written.
_KEPT = 2  # Each holds some hundreds of megabytes.
_servers: dict[tuple[str, ...], tuple[subprocess.Popen, socket.socket]] = {}


@dataclass(frozen=True)
class Sandbox:
    command: list[str]
    environment: dict[str, str]
    folder: Path  # The task's temporary folder, of which a container sees only parts.
    paths: dict[str, str]  # By role, as the detector sees them.
    weights: dict[str, str]


@contextmanager
def open_sandbox(detector: Detector, folders: Folders, devices: str) -> Iterator[Sandbox]:
    # /tmp is often small, and held in memory.
    disk = None if "TMPDIR" in os.environ or not os.access("/var/tmp", os.W_OK) else "/var/tmp"
    with tempfile.TemporaryDirectory(prefix="cleanslide-", dir=disk, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shutil.copytree(_WORKER, folder / "worker/cleanslide_worker")
        shutil.copytree(detector.code, folder / "detector")
        (folder / "scratch/tmp").mkdir(parents=True)
        own = {role: (folder / role, role == "scratch") for role in ("worker", "detector", "scratch")}
        # A fixed hash seed keeps the order of sets, and so the scores, the same from run to run.
        variables = {"PYTHONHASHSEED": "0", "CUDA_VISIBLE_DEVICES": devices}
        if detector.container:
            yield _contained(detector, detector.container, own | dict(folders), variables, folder)
        else:
            yield _open(detector, own | dict(folders), variables, folder)


def entry_command(python: str, worker: str, module: str) -> list[str]:
    start = f"import sys; sys.path[0] = sys.argv.pop(1); from cleanslide_worker.{module} import main; main()"
    return [python, "-u", "-c", start, worker]


def _worker_command(python: str, paths: Mapping[str, str]) -> list[str]:
    return [*entry_command(python, paths["worker"], "__main__"), paths["scratch"]]


def _open(detector: Detector, folders: Folders, variables: dict[str, str], folder: Path) -> Sandbox:
    paths = {role: str(path) for role, (path, _) in folders.items()}
    environment = {**os.environ, **variables, "TMPDIR": f"{paths['scratch']}/tmp"}
    if detector.manifest.tuner:  # A container gets no such folder, through which its tasks could talk.
        kernels = detector.cache.place("kernels", os.getuid(), detector.manifest.name)
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kernels))
    if search_path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in search_path.split(os.pathsep))
    weights = {name: str(path) for name, path in detector.weights.items()}
    return Sandbox(_worker_command(sys.executable, paths), environment, folder, paths, weights)


def _contained(
    detector: Detector, container: Container, folders: Folders, variables: dict[str, str], folder: Path
) -> Sandbox:
    paths = {role: f"{_INSIDE}/{role}" for role in folders}
    mounts = [Mount(path, paths[role], writable) for role, (path, writable) in folders.items()]
    weights = {name: f"{_INSIDE}/weights/{name}/{path.name}" for name, path in detector.weights.items()}
    for name, path in detector.weights.items():
        mounts += _weight_mounts(path, weights[name])
    for name in ("work", "scratch/home"):
        (folder / name).mkdir()
    variables = variables | {name: value for name, value in os.environ.items() if name in _TUNING}
    variables |= {"HOME": f"{paths['scratch']}/home", "TMPDIR": f"{paths['scratch']}/tmp", "HF_HUB_OFFLINE": "1"}
    command = [
        *container.command(mounts, folder / "work", gpu=bool(variables["CUDA_VISIBLE_DEVICES"])),
        # The values of --env would go through a shell, so it is not used.
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *_worker_command(container.python, paths),
    ]
    return Sandbox(command, container.program.environment(), folder, paths, weights)


def _weight_mounts(path: Path, target: str) -> list[Mount]:
    """Mounts each file apart if the folder holds links, as the hub's cache does, since their targets lie outside."""
    files = [*files_under(path)] if path.is_dir() else []
    if not any(file.is_symlink() for file in files):
        return [Mount(path.resolve(), target)]
    return [Mount(file.resolve(), f"{target}/{file.relative_to(path)}") for file in files]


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
        _servers[libraries] = _start_server(libraries, sandbox)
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


def _start_server(libraries: tuple[str, ...], sandbox: Sandbox) -> tuple[subprocess.Popen, socket.socket]:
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
