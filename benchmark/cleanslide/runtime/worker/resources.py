"""Watches the worker's resources: its memory, and whether its GPU is used or full."""

from __future__ import annotations

import gc
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_FULL = re.compile(r"OutOfMemory|out of memory|RESOURCE_EXHAUSTED|cudaMalloc|ALLOC_FAILED")


class BatchHalver:
    """Calls a function on parts of a batch. The parts are halved for good whenever the GPU runs out of memory."""

    def __init__(self) -> None:
        self._size = sys.maxsize

    def __call__(self, function: Callable[[slice], np.ndarray], length: int) -> np.ndarray:
        parts, start = [], 0
        while start < length:
            size = min(self._size, length - start)
            try:
                parts.append(function(slice(start, start + size)))
                start += size
                continue
            except Exception as error:
                if size == 1 or not _FULL.search(f"{type(error).__name__} {error}"):
                    raise
            # This is outside the handler, because its traceback keeps the failed call's tensors alive.
            gc.collect()
            self._size = size // 2
            print(f"cleanslide: out of GPU memory; going on with batches of {self._size}", file=sys.stderr)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def memory_kb(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def usage(inherited_kb: int) -> dict[str, Any]:
    if sys.platform == "linux":
        # getrusage would count the memory that the harness had when it started this process.
        peak_kb = memory_kb("VmHWM") + max(0, inherited_kb)
    else:
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    libraries = {
        name: version
        for name, module in list(sys.modules.items())
        if "." not in name
        and name not in sys.stdlib_module_names
        and isinstance(version := getattr(module, "__dict__", {}).get("__version__"), str)
    }
    return {"peak_memory_mb": peak_kb / 1024, "detector_versions": {"python": sys.version.split()[0], **libraries}}


def torch_lacks_gpu() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and not torch.cuda.is_available())
