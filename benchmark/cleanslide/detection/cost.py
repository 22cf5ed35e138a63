"""What a piece of a detector's work cost, and where it ran. It is stored with the work."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from cleanslide.detection.machine import hardware, harness_versions
from cleanslide.detection.process import Process


class _Usage(BaseModel):
    peak_memory_mb: float = Field(ge=0, allow_inf_nan=False)
    libraries: dict[str, str]
    precisions: list[tuple[str, str]]


def cost_of(process: Process, stage: str, seconds: float) -> dict[str, Any]:
    try:
        usage = _Usage.model_validate(process.last_reply)
    except ValidationError:
        raise process.failure("sent a malformed account of its memory and libraries") from None
    return {
        "seconds": {stage: seconds},
        "peak_memory_mb": usage.peak_memory_mb,
        "versions": harness_versions(),
        "detector_versions": usage.libraries,
        "precisions": usage.precisions,
        "hardware": [hardware(process.settings.devices)],
    }


def combined(costs: Iterable[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {
        "seconds": {},
        "peak_memory_mb": 0,
        "versions": {},
        "detector_versions": {},
        "precisions": [],
        "hardware": [],
    }
    for cost in costs:
        for stage, seconds in cost["seconds"].items():
            total["seconds"][stage] = total["seconds"].get(stage, 0) + seconds
        total["peak_memory_mb"] = max(total["peak_memory_mb"], cost["peak_memory_mb"])
        total["versions"] |= cost["versions"]
        total["detector_versions"] |= cost["detector_versions"]
        total["precisions"] = sorted({*total["precisions"], *map(tuple, cost["precisions"])})
        total["hardware"] += [machine for machine in cost["hardware"] if machine not in total["hardware"]]
    return total


def precision_of(cost: dict[str, Any]) -> str | None:
    """What the tuner ran in, such as "float16", or "float16 (scoring); float32 (training)"."""
    parts = defaultdict(list)
    for part, precision in cost["precisions"]:
        parts[precision].append(part)
    named = (f"{precision} ({', '.join(names)})" if len(parts) > 1 else precision for precision, names in parts.items())
    return "; ".join(sorted(named)) or None


def share_of(cost: dict[str, Any], parts: int) -> dict[str, Any]:
    return cost | {"seconds": {stage: seconds / parts for stage, seconds in cost["seconds"].items()}}
