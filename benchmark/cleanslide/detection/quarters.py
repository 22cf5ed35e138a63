"""Lays out what a detector's process can reach, and gives the command that starts it there."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cleanslide.containers.container import Container, Mount
from cleanslide.detection.contents import files_under
from cleanslide.detection.detector import Detector
from cleanslide.detection.machine import THREAD_VARIABLES

_WORKER = Path(__file__).with_name("worker")
# No other variable of the caller's goes in. An older OpenBLAS is slow on a new processor unless told its kind.
_TUNING = (*THREAD_VARIABLES, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_INSIDE = "/cleanslide"

Folders = Mapping[str, tuple[Path, bool]]  # By role: a folder of the cache, and whether it may be written.


@dataclass(frozen=True)
class Quarters:
    command: list[str]
    environment: dict[str, str]
    folder: Path  # The harness's own. A container sees only parts of it.
    paths: dict[str, str]  # By role, as the detector sees them.
    weights: dict[str, str]


@contextmanager
def quarters(detector: Detector, folders: Folders, devices: str) -> Iterator[Quarters]:
    # /tmp is often memory, and small.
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


def _open(detector: Detector, folders: Folders, variables: dict[str, str], folder: Path) -> Quarters:
    paths = {role: str(path) for role, (path, _) in folders.items()}
    environment = {**os.environ, **variables, "TMPDIR": f"{paths['scratch']}/tmp"}
    if detector.manifest.tuner:  # A container gets no such folder, through which its tasks could talk.
        kernels = detector.cache.entry("kernels", os.getuid(), detector.manifest.name).path
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kernels))
    if search_path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in search_path.split(os.pathsep))
    weights = {name: str(path) for name, path in detector.weights.items()}
    return Quarters(_start(sys.executable, paths), environment, folder, paths, weights)


def _contained(
    detector: Detector, container: Container, folders: Folders, variables: dict[str, str], folder: Path
) -> Quarters:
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
        # Not --env, whose values go through a shell.
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *_start(container.python, paths),
    ]
    return Quarters(command, container.program.environment(), folder, paths, weights)


def _weight_mounts(path: Path, target: str) -> list[Mount]:
    """The hub's cache holds links, whose targets would not be there inside."""
    files = files_under(path) if path.is_dir() else []
    if not any(file.is_symlink() for file in files):
        return [Mount(path.resolve(), target)]
    return [Mount(file.resolve(), f"{target}/{file.relative_to(path)}") for file in files]
