"""What every criterion shares: the arm that it looks at, and the form of its finding."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from cleanslide.artifact.metrics import METRICS, RANKING_FP, Counts, clean_fp_counts, sensitivity_counts
from cleanslide.artifact.protocol import MIN_TYPE_MM2, SENSITIVITY_REGION, Region
from cleanslide.artifact.result import Result
from cleanslide.artifact.slide_counts import SlideCounts, artifact_types, ranked_mm2
from cleanslide.data.constants import Output
from cleanslide.errors import BadInput
from cleanslide.results.bootstrap import RESAMPLES, Resampled, share
from cleanslide.results.compare import check_one_arm
from cleanslide.results.table import places_for
from cleanslide.userfiles import StrictModel

Answer = TypeVar("Answer")
Outcome = Literal["met", "not met", "inconclusive", "contradicted", "undefined"]
Figures = dict[str, Any]
Finding = tuple[Outcome, str, Figures]  # An outcome, the sentence that explains it, and its figures.
SLACK = 1e-12  # A figure that is exactly on its bar meets it, however the division rounds.
NO_CLEAN_TISSUE = "No clean slide has tissue in the {region} region."


@dataclass(frozen=True)
class ArmResults:
    """It remembers what it has computed, because a board compares each arm with many others."""

    results: tuple[Result, ...]
    _known: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_one_arm(self.results)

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
    def slide_lists(self) -> set[str]:
        """There is only one, unless the seeds disagree on the slides."""
        return {result.slide_list() for result in self.results}

    @cached_property
    def folds(self) -> list[str]:
        return sorted({slide.fold for slide in self.slides})

    @cached_property
    def types(self) -> list[str]:
        return artifact_types(self.slides)

    def is_slight(self, name: str) -> bool:
        """Whether there is too little of a type for the standard protocol to judge by it."""
        return self.results[0].protocol.name == "standard" and ranked_mm2(self.slides, name) < MIN_TYPE_MM2

    def resampled(self, metric: str) -> list[Resampled]:
        """Returns a metric of each seed, in the order that a board has them."""
        results = sorted(self.results, key=lambda result: result.seed or 0)
        return self._once(metric, lambda: [METRICS.compute(metric, each.sample(RESAMPLES)) for each in results])

    def found(self, name: str, folds: Collection[str] | None, at_ranking_fp: bool) -> float | None:
        """Returns the sensitivity to a type, under the paper's rule or at the FP that ranks."""
        if not at_ranking_fp:
            return self.rate(self.sensitivity(name), folds)
        samples = self._once("samples", lambda: [result.sample(0) for result in self.results])
        rates = dict.fromkeys(folds or self.folds, RANKING_FP)
        mean = self._once((name, *rates), lambda: fmean(sample.sensitivity_at(rates, [name]) for sample in samples))
        return None if math.isnan(mean) else mean

    @cached_property
    def cautions(self) -> list[str]:
        return forced_folds(self.slides, self.results[0].detector.output)

    def on(self, seeds: Sequence[int | None] | None) -> "ArmResults":
        """Returns the arm with only these seeds, or with all if none are given."""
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
        """Pools the folds by summing their cells."""
        key = "in", None if folds is None else tuple(folds)
        chosen = self._once(key, lambda: np.array([folds is None or s.fold in folds for s in self.slides], float))
        part, whole = (float(column @ chosen) for column in counts)
        return part / whole if whole else None

    def rates_by_seed(self, region: Region) -> list[float]:
        arms = (self.on([seed]) for seed in self.seeds)
        return [rate for arm in arms if (rate := arm.rate(arm.clean_fp(region))) is not None]

    def rates_by_case(self, region: Region) -> np.ndarray:
        """Returns clean FP in the order of the cases' names, with NaN for a case that has no clean tissue."""

        def work() -> np.ndarray:
            _, cases = np.unique([slide.case for slide in self.slides], return_inverse=True)
            return share(*(np.bincount(cases, column) for column in self.clean_fp(region)))

        return self._once(("cases", region), work)

    def clean_cases(self, region: Region) -> int:
        return int(np.count_nonzero(~np.isnan(self.rates_by_case(region))))

    def resampled_fp(self, region: Region, used: np.ndarray, resamples: int, seed: int) -> np.ndarray:
        """Returns clean FP in each resample of the cases of the slides that are `used`."""

        def work() -> np.ndarray:
            cases = tuple(slide.case for slide, kept in zip(self.slides, used, strict=True) if kept)
            weights = times_drawn(cases, resamples, seed)
            return share(*(weights @ column[used] for column in self.clean_fp(region)))

        return self._once(("resampled", region, used.tobytes(), resamples, seed), work)


@lru_cache(maxsize=4)
def times_drawn(cases: tuple[str, ...], resamples: int, seed: int) -> np.ndarray:
    """The paper's bootstrap. Given each slide's case, it returns how often each slide is drawn, one row a resample."""
    names, case_of_slide = np.unique(cases, return_inverse=True)
    size = len(names)
    picks = np.random.RandomState(seed).randint(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
    return np.bincount(picks.ravel(), minlength=resamples * size).reshape(-1, size)[:, case_of_slide].astype(float)


def slides_of(result: Result) -> list[SlideCounts]:
    return sorted(result.slides, key=lambda slide: slide.name)


def forced_folds(slides: Sequence[SlideCounts], output: Output) -> list[str]:
    """Returns a caution if a fold has no artifact, since the threshold rule then flags clean tissue anyway."""
    marked = {slide.fold for slide in slides if slide.regions[SENSITIVITY_REGION].annotated}
    if output == "mask" or not (folds := {slide.fold for slide in slides if slide.windows} - marked):
        return []
    return [
        f"No artifact lies in fold {', '.join(sorted(folds))}. The paper's rule flags about 30% of a fold whatever is "
        "there, so clean FP there says little of the detector."
    ]


class BaseCriterion(StrictModel):
    vias: ClassVar[tuple[int, float]] = 0, 0  # The fewest and the most further arms that it takes.

    @property
    @abstractmethod
    def asks(self) -> str:
        """Completes the sentence "It asks that ...". Clean FP is always that of the paper's rule."""

    @abstractmethod
    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding: ...

    @abstractmethod
    def brief(self, figures: Figures) -> str:
        """Returns its main figures, for a cell of a table."""


def met_if(condition: bool) -> Outcome:
    return "met" if condition else "not met"


def ratio_of(before: float | None, after: float | None) -> float | None:
    return after / before if before and after is not None else None


def folds_needed(share: float, folds: int) -> int:
    return math.ceil(share * folds - SLACK)


def shown(value: float | None, places: int = 3) -> str:
    return "infinity" if value is None else f"{value:.{places}f}"


def shown_ratio(ratio: float, at_most: float, least: int = 3) -> str:
    return shown(ratio, places_for(lambda x: x <= at_most + SLACK, ratio, least=least))


def percent(share: float, at_least: float) -> str:
    """Shows a share as a whole percentage or, if that would put it on the wrong side of its bar, with more digits."""
    places = places_for(lambda x: x >= at_least - SLACK, share, least=2)
    return f"{round(share * 100, places - 2) + 0:.{places - 2}f}%"  # With no sign on a zero.
