"""One row of a leaderboard: an arm, with all its seeds."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from cleanslide.results.base import BaseResult
from cleanslide.results.bootstrap import Estimate, Resampled

R = TypeVar("R", bound=BaseResult, default=Any)
Value = TypeVar("Value")
_RUN_AS = {"apptainer": "container", "process": "process", "supplied": "maps supplied"}


@dataclass(frozen=True)
class StoredResult(Generic[R]):
    """A result whose metrics have been checked against its counts."""

    result: R
    metrics: Mapping[str, Resampled]
    folder: Path  # The folder of its run.
    sha256: str


@dataclass(frozen=True, eq=False)
class BoardEntry(Generic[R]):
    name: str
    stored: Sequence[StoredResult[R]]  # One for each seed.
    incomplete: str | None  # The reason, if it is incomplete.
    verified: bool
    fixed_seeds: Sequence[int] | None = None  # The study's seeds, if the entry's differ from them.
    _derived: dict[object, Any] = field(default_factory=dict)

    def derived(self, compute: Callable[[Self], Value]) -> Value:
        """Remembers what a track's view works out from this entry."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    @property
    def first(self) -> R:
        return self.stored[0].result

    @property
    def is_mask(self) -> bool:
        return self.first.detector.output == "mask"

    def resampled(self, metric: str) -> Resampled:
        """Returns the mean over seeds in each resample."""
        return Resampled.mean([each.metrics[metric] for each in self.stored if metric in each.metrics])

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        stated = self.first.metrics.by_name() if len(self.stored) == 1 else {}
        return stated | {name: self.resampled(name).estimate() for name in self.stored[0].metrics if name not in stated}

    def value(self, metric: str) -> float | None:
        return self.estimates[metric].value if metric in self.estimates else None

    def spread(self, metric: str) -> tuple[float, float] | None:
        """Returns the lowest and the highest seed's value."""
        values = [each.metrics[metric].values[0] for each in self.stored]
        return (float(min(values)), float(max(values))) if len(values) > 1 and not np.isnan(values).any() else None

    @property
    def seeds(self) -> str:
        return ", ".join(str(each.result.seed) for each in self.stored if each.result.seed is not None)

    @property
    def run_as(self) -> str:
        runtimes = {each.result.provenance.runtime for each in self.stored}
        return " and ".join(sorted(_RUN_AS.get(runtime, runtime) for runtime in runtimes))

    @cached_property
    def overlap(self) -> list[str]:
        """The declared training data that the test set is drawn from."""
        dataset = self.first.dataset
        sources = {dataset.name, *dataset.drawn_from}
        sources |= {"TCGA"} if any(slide.name.upper().startswith("TCGA-") for slide in self.first.slides) else set()
        patterns = [re.compile(rf"(?<![^\W_]){re.escape(source)}(?![^\W_])", re.I) for source in sources]
        return [data for data in self.first.detector.training_data if any(each.search(data) for each in patterns)]

    @property
    def status(self) -> list[str]:
        origin = self.first.dataset.origin
        marks = {
            "verified": self.verified,
            "development tier": self.overlap,
            "other seeds": self.fixed_seeds,
            "mask": self.is_mask,
            "incomplete": self.incomplete,
        }
        return [
            self.run_as.replace("process", "not sandboxed"),
            f"{origin} data",
            *(mark for mark, holds in marks.items() if holds),
        ]
