"""Finds this machine's cores and GPUs, and decides whether a detector gets a GPU and a container."""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache as once
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import cleanslide
from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.runtime.containers import (
    RECIPE_FILE,
    REQUIREMENTS_FILE,
    Container,
    Recipe,
    build_image,
    find_program,
    open_container,
    recipe_for,
)
from cleanslide.runtime.manifest import Manifest

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
Runtime = Literal["process", "apptainer"]
# With "gpu" the detector must use a GPU. With "offered" it may use one, although the caller did not ask for it.
Device = Literal["cpu", "offered", "gpu"]


def cores() -> int:
    """Returns the number of cores that this process may use. Under Slurm that is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware(devices: str) -> dict[str, Any]:
    gpus = [gpu.name for gpu in visible_gpus() if gpu.id in devices.split(",")]
    return {"system": platform.system(), "processor": platform.machine(), "cores": cores(), "gpus": gpus}


@once
def harness_versions() -> dict[str, str]:
    names = ("numpy", "openslide-bin", "simplejpeg", "pillow", "opencv-python-headless")
    ours = {"python": platform.python_version(), "cleanslide": cleanslide.__version__}
    return ours | {name: metadata.version(name) for name in names}


def thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(threads))


@dataclass(frozen=True)
class Gpu:
    id: str  # For CUDA_VISIBLE_DEVICES.
    name: str
    memory_gb: float  # 0 where it is unknown, or where the GPU takes one process only.


def visible_gpus() -> list[Gpu]:
    present = _present(shutil.which("nvidia-smi"))
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None or not present:
        return present
    gpus = []
    # Passed on as found, since Slurm numbers a job's devices in its own way. CUDA stops at the first bad entry.
    for entry in map(str.strip, allowed.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(present)
            if entry == str(index) or (len(entry) > 4 and gpu.id.startswith(entry))
        ]
        if not named and not entry.startswith("MIG-"):
            break
        gpus.append(replace(named[0], id=entry) if named else Gpu(entry, present[0].name, 0))
    return gpus


@lru_cache
def _present(program: str | None) -> list[Gpu]:
    if program is None:
        return []
    asked = "--query-gpu=uuid,memory.total,compute_mode,mig.mode.current,name", "--format=csv,noheader,nounits"
    query = subprocess.run([program, *asked], capture_output=True, text=True)
    rows = [line.split(", ", 4) for line in query.stdout.splitlines() if line.count(", ") >= 4 and not query.returncode]
    return [
        Gpu(uuid, name, int(mib) * 2**20 / 1e9 if mib.isdigit() and mode == "Default" and mig != "Enabled" else 0)
        for uuid, mib, mode, mig, name in rows
    ]


def recipe_of(manifest: Manifest, folder: Path) -> Recipe:
    found = [name for name in (RECIPE_FILE, REQUIREMENTS_FILE) if (folder / name).is_file()]
    return recipe_for(manifest.container or (found[0] if found else manifest.stock_image), folder)


def build_progress(progress: Callable[[str, float, int], None] | None) -> Callable[[float], None]:
    return lambda done: progress("Building the image", done, 1) if progress else None


@dataclass(frozen=True)
class Placement:
    """The caller's options for where detectors run. The manifest decides whatever they leave open."""

    store: Cache  # Where images and fetched weights are kept.
    runtime: Runtime | None = None
    image: Path | None = None
    host_python: bool = False
    gpus: int | None = None
    remote: bool = False  # Tasks run on other machines, so this one's GPUs say nothing.
    progress: Callable[[str, float, int], None] | None = None

    def in_container(self, manifest: Manifest) -> bool:
        if self.runtime == "process" and (self.image or self.host_python):
            raise BadInput("--image and --host-python are for containers, and cannot go with --runtime process.")
        return self.runtime == "apptainer" or (
            not self.runtime and bool(self.image or self.host_python or manifest.container)
        )

    def container(self, manifest: Manifest, folder: Path) -> Container | None:
        if not self.in_container(manifest):
            return None
        declared = not (self.runtime or self.image or self.host_python)
        program = find_program(
            f"{folder}: declares a container, and so" if declared else "This command",
            "If you trust the detector, --runtime process runs it without." if declared else "",
        )
        image = self.image
        if image is None:
            recipe = recipe_for("numpy", folder) if self.host_python else recipe_of(manifest, folder)
            image = build_image(recipe, None, program, self.store, build_progress(self.progress))
        return open_container(program, image, self.host_python, self.store)

    def device(self, manifest: Manifest, folder: Path) -> Device:
        present = len(visible_gpus())
        if not self.remote and self.gpus and self.gpus > present:
            raise BadInput(
                f"--gpus {self.gpus}: this machine shows {present}. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        if manifest.gpu == "required" and (self.gpus == 0 or not (self.remote or present)):
            raise BadInput(
                f"{folder}: requires a GPU, and {'--gpus is 0' if self.gpus == 0 else 'this machine shows none'}."
            )
        if manifest.gpu == "never" or self.gpus == 0:
            return "cpu"
        if self.gpus or manifest.gpu == "required":
            return "gpu"
        return "offered" if present and not self.remote else "cpu"
