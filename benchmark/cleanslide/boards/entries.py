"""One row of a leaderboard: an arm, with all its seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from cleanslide.metrics.curves import FoldCurves, fold_curves
from cleanslide.metrics.files import AnyResult
from cleanslide.metrics.measures import Estimate, Resampled
from cleanslide.metrics.result import Result
from cleanslide.metrics.soundness import recounted
from cleanslide.verdicts.arm import ArmResults

UNDER_THE_RULE = "mean_sensitivity"
R = TypeVar("R", bound=AnyResult, default=Any)
_RUN_AS = {"apptainer": "container", "process": "process", "supplied": "maps supplied"}


@dataclass(frozen=True)
class Stored(Generic[R]):
    """A result that has been held to its own counts."""

    result: R
    metrics: Mapping[str, Resampled]
    folder: Path  # Its run's.
    sha256: str

    @classmethod
    def of(cls, result: R, file: Path, sha256: str) -> "Stored[R]":
        metrics = dict(recounted(result, file))
        if isinstance(result, Result):
            types = [each for name, each in metrics.items() if name.startswith("sensitivity.")]
            metrics[UNDER_THE_RULE] = Resampled.mean(types)
        return cls(result, metrics, file.parent.parent, sha256)


@dataclass(frozen=True, eq=False)
class Entry(Generic[R]):
    name: str
    stored: Sequence[Stored[R]]  # By seed.
    gap: str | None  # Why it is incomplete.
    verified: bool
    fixed_seeds: Sequence[int] | None = None  # The study's, where its own are others.

    @property
    def first(self) -> R:
        return self.stored[0].result

    @property
    def is_mask(self) -> bool:
        return self.first.detector.output == "mask"

    @cached_property
    def arm(self: "Entry[Result]") -> ArmResults:
        return ArmResults(tuple(each.result for each in self.stored))

    @cached_property
    def curves(self: "Entry[Result]") -> list[dict[str, FoldCurves]]:
        """For each seed."""
        return [{name: fold.pooled() for name, fold in fold_curves(each.result.slides).items()} for each in self.stored]

    def resampled(self, metric: str) -> Resampled:
        """The mean over seeds, in each resample."""
        return Resampled.mean([each.metrics[metric] for each in self.stored if metric in each.metrics])

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        stated = self.first.metrics.by_name() if len(self.stored) == 1 else {}
        return stated | {name: self.resampled(name).estimate() for name in self.stored[0].metrics if name not in stated}

    def value(self, metric: str) -> float | None:
        return self.estimates[metric].value if metric in self.estimates else None

    def spread(self, metric: str) -> tuple[float, float] | None:
        """From the lowest seed to the highest."""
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
        """What the detector declares that it was trained on, and the test set is drawn from."""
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
            "incomplete": self.gap,
        }
        return [self.run_as, f"{origin} data", *(mark for mark, holds in marks.items() if holds)]
