"""One side of a comparison: an arm's results, one for each seed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cleanslide.counts.records import SlideCounts
from cleanslide.errors import BadInput
from cleanslide.metrics.measures import Counts, clean_fp_counts, sensitivity_counts
from cleanslide.metrics.result import Result
from cleanslide.protocol import Region


@dataclass(frozen=True)
class ArmResults:
    results: tuple[Result, ...]

    def __post_init__(self) -> None:
        if not self.results:
            raise BadInput("One side of the comparison has no result.")
        if len({(r.detector.digest, r.pool.name, r.pool.terms) for r in self.results}) > 1:
            arms = ", ".join(sorted({result.arm for result in self.results}))
            raise BadInput(f"{arms}: differ in detector or pool. One side of a comparison is one arm's seeds.")
        if len(set(self.seeds)) < len(self.seeds):
            raise BadInput(f"{self.name}: a seed is given twice. Give each seed's result once.")
        for result in self.results:
            if result.incomplete:
                raise BadInput(f"{result.arm}: incomplete, so it cannot be compared: {result.incomplete}")

    @property
    def name(self) -> str:
        return self.results[0].arm

    @property
    def pool(self) -> str:
        return self.results[0].pool.name

    @property
    def folds(self) -> list[str]:
        return sorted({slide.fold for slide in self.slides})

    def on(self, seeds: Sequence[int | None] | None) -> "ArmResults":
        """With these seeds alone, or with all."""
        if not seeds:
            return self
        if absent := [seed for seed in seeds if seed not in self.seeds]:
            raise BadInput(f"{self.name}: has no result with the seed {absent[0]}, which the comparison names.")
        return ArmResults(tuple(result for result in self.results if result.seed in seeds))

    @property
    def seeds(self) -> list[int | None]:
        return [result.seed for result in self.results]

    @property
    def slides(self) -> list[SlideCounts]:
        return slides_of(self.results[0])

    def clean_fp(self, region: Region) -> Counts:
        return self._mean(lambda slides: clean_fp_counts(slides, region))

    def sensitivity(self, name: str) -> Counts:
        return self._mean(lambda slides: sensitivity_counts(slides, name))

    def _mean(self, counter: Callable[[Sequence[SlideCounts]], Counts]) -> Counts:
        part, whole = np.mean([counter(slides_of(result)) for result in self.results], axis=0)
        return part, whole

    def rate(self, counts: Counts, folds: Collection[str] | None = None) -> float | None:
        """Pooled over the folds by summing cells."""
        chosen = np.array([folds is None or slide.fold in folds for slide in self.slides])
        part, whole = (float(column[chosen].sum()) for column in counts)
        return part / whole if whole else None


def slides_of(result: Result) -> list[SlideCounts]:
    return sorted(result.slides, key=lambda slide: slide.name)
