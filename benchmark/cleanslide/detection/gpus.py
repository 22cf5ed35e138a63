"""The GPUs in sight, asked of the driver so that the harness need not import PyTorch."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Gpu:
    id: str  # For CUDA_VISIBLE_DEVICES.
    name: str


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
        gpus.append(Gpu(entry, (named or present)[0].name))
    return gpus


@lru_cache
def _present(program: str | None) -> list[Gpu]:
    if program is None:
        return []
    query = subprocess.run([program, "--query-gpu=uuid,name", "--format=csv,noheader"], capture_output=True, text=True)
    return [Gpu(*line.split(", ", 1)) for line in query.stdout.splitlines() if ", " in line and not query.returncode]
