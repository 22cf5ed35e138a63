"""What this machine offers, as far as it bears on a detector's numbers and speed."""

import os
import platform
from typing import Any

from cleanslide.cache.digests import library_version
from cleanslide.detection.gpus import visible_gpus

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def cores() -> int:
    """Those that this process may use, which under Slurm are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware(devices: str) -> dict[str, Any]:
    gpus = [gpu.name for gpu in visible_gpus() if gpu.id in devices.split(",")]
    return {"system": platform.system(), "processor": platform.machine(), "cores": cores(), "gpus": gpus}


def harness_versions() -> dict[str, str]:
    names = ("cleanslide", "numpy", "openslide-bin", "simplejpeg", "pillow", "opencv-python-headless", "scikit-image")
    return {"python": platform.python_version()} | {name: library_version(name) for name in names}


def thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(threads))
