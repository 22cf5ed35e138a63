"""One side of a comparison: an arm's results, one for each seed."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from cleanslide.counts.records import SlideCounts
from cleanslide.errors import BadInput
from cleanslide.metrics.bootstrap import case_weights, share
from cleanslide.metrics.measures import Counts, artifact_types, clean_fp_counts, sensitivity_counts
from cleanslide.metrics.remarks import forced_folds
from cleanslide.metrics.result import Result
from cleanslide.protocol import Region

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class ArmResults:
    """It remembers what it has worked out, since a board holds each arm against many others."""

    results: tuple[Result, ...]
    _known: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.results:
            raise BadInput("One side of the comparison has no result.")
        if len({(r.detector.digest, r.pool.name, r.pool.terms) for r in self.results}) > 1:
            arms = ", ".join(sorted({result.arm for result in self.results}))
            raise BadInput(f"{arms}: differ in detector or pool. One side of a comparison is one arm's seeds.")
        if len(set(self.seeds)) < len(self.seeds):
            raise BadInput(f"{self.name}: a seed is given twice. Give each seed's result once.")
        for result in self.results:
            if gap := result.gap():
                raise BadInput(f"{result.arm}: incomplete, so it cannot be compared: {gap}")

    def _once(self, key: Hashable, work: Callable[[], Answer]) -> Answer:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    @property
    def name(self) -> str:
        return self.results[0].arm

    @property
    def pool(self) -> str:
        return self.results[0].pool.name

    @property
    def seeds(self) -> list[int | None]:
        return [result.seed for result in self.results]

    @cached_property
    def slides(self) -> list[SlideCounts]:
        return slides_of(self.results[0])

    @cached_property
    def rosters(self) -> set[str]:
        """One, unless its seeds disagree on the slides."""
        return {result.roster() for result in self.results}

    @cached_property
    def folds(self) -> list[str]:
        return sorted({slide.fold for slide in self.slides})

    @cached_property
    def types(self) -> list[str]:
        return artifact_types(self.slides)

    @cached_property
    def cautions(self) -> list[str]:
        return forced_folds(self.slides, self.results[0].detector.output)

    def on(self, seeds: Sequence[int | None] | None) -> "ArmResults":
        """With these seeds alone, or with all."""
        if not seeds or set(seeds) == set(self.seeds):
            return self
        if absent := [seed for seed in seeds if seed not in self.seeds]:
            raise BadInput(f"{self.name}: has no result with the seed {absent[0]}, which the comparison names.")
        return self._once(("on", *seeds), lambda: ArmResults(tuple(r for r in self.results if r.seed in seeds)))

    def clean_fp(self, region: Region) -> Counts:
        return self._once(("fp", region), lambda: self._mean(lambda slides: clean_fp_counts(slides, region)))

    def sensitivity(self, name: str) -> Counts:
        return self._once(("found", name), lambda: self._mean(lambda slides: sensitivity_counts(slides, name)))

    def _mean(self, counter: Callable[[Sequence[SlideCounts]], Counts]) -> Counts:
        part, whole = np.mean([counter(slides_of(result)) for result in self.results], axis=0)
        return part, whole

    def rate(self, counts: Counts, folds: Collection[str] | None = None) -> float | None:
        """Pooled over the folds by summing cells."""
        key = "in", None if folds is None else tuple(folds)
        chosen = self._once(key, lambda: np.array([folds is None or s.fold in folds for s in self.slides], float))
        part, whole = (float(column @ chosen) for column in counts)
        return part / whole if whole else None

    def rates_by_seed(self, region: Region) -> list[float]:
        arms = (self.on([seed]) for seed in self.seeds)
        return [rate for arm in arms if (rate := arm.rate(arm.clean_fp(region))) is not None]

    def rates_by_case(self, region: Region) -> np.ndarray:
        """Clean FP, in the order of the cases' names. NaN where a case has no clean tissue."""

        def work() -> np.ndarray:
            _, cases = np.unique([slide.case for slide in self.slides], return_inverse=True)
            return share(*(np.bincount(cases, column) for column in self.clean_fp(region)))

        return self._once(("cases", region), work)

    def clean_cases(self, region: Region) -> int:
        return int(np.count_nonzero(~np.isnan(self.rates_by_case(region))))

    def resampled_fp(self, region: Region, used: np.ndarray, resamples: int, seed: int) -> np.ndarray:
        """Clean FP in each resample of the cases of the slides that are `used`."""

        def work() -> np.ndarray:
            weights = case_weights([s for s, kept in zip(self.slides, used, strict=True) if kept], resamples, seed)
            return share(*(weights @ column[used] for column in self.clean_fp(region)))

        return self._once(("resampled", region, used.tobytes(), resamples, seed), work)


def slides_of(result: Result) -> list[SlideCounts]:
    return sorted(result.slides, key=lambda slide: slide.name)
