"""What this machine offers, as far as it bears on a detector's numbers and speed."""

import os
import platform
import shutil
import subprocess
from functools import cache
from typing import Any

from cleanslide.cache.digests import library_version


def cores() -> int:
    """Those that this process may use, which under Slurm are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def gpus() -> list[str]:
    """The kinds of GPU in sight. Asked of the driver, so that the harness need not import PyTorch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return sorted(set(query.stdout.splitlines())) if query.returncode == 0 else []


def hardware() -> dict[str, Any]:
    return {"system": platform.system(), "processor": platform.machine(), "cores": cores(), "gpus": gpus()}


def harness_versions() -> dict[str, str]:
    names = ("cleanslide", "numpy", "lazyslide", "openslide-bin", "pillow", "opencv-python-headless", "scikit-image")
    return {"python": platform.python_version()} | {name: library_version(name) for name in names}


def thread_variables(threads: int) -> dict[str, str]:
    prefixes = ("OMP", "MKL", "OPENBLAS")
    return {f"{prefix}_NUM_THREADS": str(threads) for prefix in prefixes} | {"OPENCV_FOR_THREADS_NUM": str(threads)}
