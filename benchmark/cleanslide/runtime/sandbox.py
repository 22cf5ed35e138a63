"""Lays out what a detector's process can reach, and gives the command that starts it there."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cleanslide.runtime.containers.container import Container, Mount
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.fingerprint import files_under
from cleanslide.runtime.hardware import THREAD_VARIABLES

_WORKER = Path(__file__).with_name("worker")
# Only these variables enter a container. An older OpenBLAS is slow on a new processor unless it is told the type.
_TUNING = (*THREAD_VARIABLES, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_INSIDE = "/cleanslide"

Folders = Mapping[str, tuple[Path, bool]]  # By role: a folder of the cache, and whether it may be written.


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


def _start(python: str, paths: Mapping[str, str]) -> list[str]:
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
    return Sandbox(_start(sys.executable, paths), environment, folder, paths, weights)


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
        *_start(container.python, paths),
    ]
    return Sandbox(command, container.program.environment(), folder, paths, weights)


def _weight_mounts(path: Path, target: str) -> list[Mount]:
    """Mounts each file apart if the folder holds links, as the hub's cache does, since their targets lie outside."""
    files = [*files_under(path)] if path.is_dir() else []
    if not any(file.is_symlink() for file in files):
        return [Mount(path.resolve(), target)]
    return [Mount(file.resolve(), f"{target}/{file.relative_to(path)}") for file in files]
