"""The cores and GPUs of this machine. The driver is asked about GPUs, so that the harness need not import PyTorch."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import cache as once
from functools import lru_cache
from importlib import metadata
from typing import Any

import cleanslide

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def cores() -> int:
    """Returns the number of cores that this process may use. Under Slurm that is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware(devices: str) -> dict[str, Any]:
    gpus = [gpu.name for gpu in visible_gpus() if gpu.id in devices.split(",")]
    return {"system": platform.system(), "processor": platform.machine(), "cores": cores(), "gpus": gpus}


@once
def harness_versions() -> dict[str, str]:
    names = ("numpy", "openslide-bin", "simplejpeg", "pillow", "opencv-python-headless", "scikit-image")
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
