"""The worker's account of its own memory and libraries."""

from __future__ import annotations

import resource
import sys
from pathlib import Path
from typing import Any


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
    return {"peak_memory_mb": peak_kb / 1024, "libraries": {"python": sys.version.split()[0], **libraries}}
