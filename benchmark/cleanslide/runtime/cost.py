"""What a piece of a detector's work cost, and where it ran. This is stored with the work."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import Field, ValidationError

from cleanslide.runtime.hardware import hardware, harness_versions
from cleanslide.runtime.process import Process
from cleanslide.userfiles import StrictModel


class Cost(StrictModel):
    seconds: dict[str, float] = {}
    peak_memory_mb: float = Field(0, ge=0)
    versions: dict[str, str] = {}
    detector_versions: dict[str, str] = {}
    precisions: list[tuple[str, str]] = []  # Each tuned part of the detector, and the precision that it ran in.
    hardware: list[dict[str, Any]] = []

    @classmethod
    def total(cls, costs: Iterable["Cost | dict[str, Any]"]) -> "Cost":
        parts, seconds = [cls.model_validate(cost) for cost in costs], defaultdict[str, float](float)
        for stage, spent in (item for part in parts for item in part.seconds.items()):
            seconds[stage] += spent
        return cls(
            seconds=seconds,
            peak_memory_mb=max((part.peak_memory_mb for part in parts), default=0),
            versions={name: version for part in parts for name, version in part.versions.items()},
            detector_versions={name: version for part in parts for name, version in part.detector_versions.items()},
            precisions=sorted({pair for part in parts for pair in part.precisions}),
            hardware=[*{repr(machine): machine for part in parts for machine in part.hardware}.values()],
        )

    def divided(self, parts: int) -> "Cost":
        return self.model_copy(update={"seconds": {stage: spent / parts for stage, spent in self.seconds.items()}})

    @property
    def precision(self) -> str | None:
        """What the tuner ran in, such as "float16", or "float16 (scoring); float32 (training)"."""
        parts = defaultdict(list)
        for part, precision in self.precisions:
            parts[precision].append(part)
        named = (f"{kind} ({', '.join(names)})" if len(parts) > 1 else kind for kind, names in parts.items())
        return "; ".join(sorted(named)) or None


def finish_stage(process: Process, stage: str, began: float) -> Cost:
    """Commits a stage's work, and returns what it has cost since the `perf_counter` reading `began`."""
    seconds, reply = time.perf_counter() - began, process.last_reply
    process.commit(stage)
    usage = {name: reply.get(name) for name in ("peak_memory_mb", "detector_versions", "precisions")}
    here = {"versions": harness_versions(), "hardware": [hardware(process.settings.devices)]}
    try:
        return Cost.model_validate({"seconds": {stage.partition("_")[0]: seconds}, **usage, **here})
    except ValidationError:
        raise process.failure("sent a malformed report of its memory and libraries") from None
