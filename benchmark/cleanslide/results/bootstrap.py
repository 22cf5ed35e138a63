"""Intervals over cases. Resamples are given as weights, so that their pooled counts are one matrix product.

Random numbers come from `RandomState`, whose stream is frozen, so a stored result gives the same interval for good.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from cleanslide.userfiles import StrictModel

RESAMPLES = 2000
LEVEL = 0.95
_UNSEEN_CASE = 0.3  # The weight of one more case, at the metric's bound. docs/statistics.md gives the reason.
Count = Annotated[int, Field(ge=0, le=2**53)]


class Drawn(Protocol):
    """A slide, as the bootstrap sees it."""

    @property
    def case(self) -> str: ...


def sample_weights(slides: Sequence[Drawn], resamples: int, seed: int = 0) -> np.ndarray:
    """Returns a row of ones for the data as they are, and then Dirichlet weights. A case's slides share a weight."""
    return _weights(tuple(slide.case for slide in slides), resamples, seed)


@lru_cache(maxsize=4)
def _weights(cases: tuple[str, ...], resamples: int, seed: int) -> np.ndarray:
    names, case_of_slide = np.unique(cases, return_inverse=True)
    drawn = np.random.RandomState(seed).standard_exponential((resamples, len(names)))
    weights = np.asfortranarray(np.vstack([np.ones(len(cases)), drawn[:, case_of_slide]]))
    weights.flags.writeable = False
    return weights


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives NaN where the whole is zero."""
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0)


def mean_of_defined(rows: Sequence[np.ndarray], length: int, sizes: Sequence[np.ndarray] | None = None) -> np.ndarray:
    """Averages the rows, weighted by `sizes` if they are given, and passes over NaN."""
    stack = np.array(rows).reshape(-1, length)
    weights = ~np.isnan(stack) * (1 if sizes is None else np.array(sizes).reshape(-1, length))
    return share(np.nansum(stack * weights, axis=0), weights.sum(axis=0))


def interval(resampled: np.ndarray, level: float) -> tuple[float, float] | None:
    """Returns the same percentile interval as `numpy.quantile`, without its overhead."""
    defined = np.sort(resampled[~np.isnan(resampled)])
    if not defined.size:
        return None

    def at(quantile: float) -> float:
        below, onward = divmod(quantile * (len(defined) - 1), 1)
        low, high = defined[int(below)], defined[min(int(below) + 1, len(defined) - 1)]
        return float(low + (high - low) * onward)

    return at((1 - level) / 2), at((1 + level) / 2)


class Estimate(StrictModel):
    """A value with its 95% interval over cases. What is undefined is null, as is the interval of one case."""

    value: float | None
    low: float | None
    high: float | None
    n: int = Field(description="The slides that the value rests on.")


@dataclass(frozen=True)
class Resampled:
    values: np.ndarray  # The value itself, and then each resample's. Results on one data set share their resamples.
    slides: int  # The number of slides that it rests on.
    cases: int  # The number of their cases.
    effective: float  # How many cases of equal size would say as much.
    bounds: tuple[float, float] = (0, 1)  # The least and the most that a case could give.

    @classmethod
    def of(cls, values: np.ndarray, slides: Sequence[Drawn], sizes: Sequence[float] | np.ndarray) -> "Resampled":
        """`sizes` are the cells or patches that each slide brings to the value."""
        by_case, having = defaultdict[str, float](float), np.flatnonzero(sizes).tolist()
        for index in having:
            by_case[slides[index].case] += float(sizes[index])
        squares = sum(size**2 for size in by_case.values())
        return cls(values, len(having), len(by_case), sum(by_case.values()) ** 2 / squares if squares else 0)

    @classmethod
    def mean(cls, parts: Sequence["Resampled"]) -> "Resampled":
        if not parts:
            return cls(np.full(1 + RESAMPLES, np.nan), 0, 0, 0)
        values = mean_of_defined([part.values for part in parts], len(parts[0].values))
        return replace(max(parts, key=lambda part: (part.cases, part.slides)), values=values)

    @classmethod
    def in_turn(cls, seeds: Sequence["Resampled"]) -> "Resampled":
        """Returns the mean over seeds. Its resamples take the seeds in turn, so that a lucky seed shows as spread."""
        values = np.array([each.values for each in seeds])
        columns = np.arange(1, values.shape[1])
        return replace(seeds[0], values=np.r_[values[:, 0].mean(), values[columns % len(seeds), columns]])

    @property
    def shortfall(self) -> float:
        """The factor by which resamples of so few cases spread less than new samples would."""
        return math.sqrt(1 + 3 / max(1, self.effective - 1))

    def spread_by(self, factor: float) -> np.ndarray:
        return self.values[0] + factor * (self.values - self.values[0])

    def estimate(self) -> Estimate:
        """Resamples cannot show a kind of case that the data lack, so each end allows for one more, at its bound."""
        if np.isnan(self.values[0]):
            return Estimate(value=None, low=None, high=None, n=0)
        ends: list[float | None] = [None, None]
        if self.cases > 1 and len(resamples := self.values[1:]):
            unseen = _unseen_share(self.effective, len(resamples))
            for side, bound in enumerate(self.bounds):
                found = interval(resamples + unseen * (bound - resamples), LEVEL)
                ends[side] = found and round(min(max(found[side], self.bounds[0]), self.bounds[1]), 10)
        # Rounded, since sums differ in their last bit between processors.
        return Estimate(value=round(float(self.values[0]), 10), low=ends[0], high=ends[1], n=self.slides)


def _unseen_share(cases: float, resamples: int) -> np.ndarray:
    """Returns the unseen case's share of the weight in each resample, beside that many others."""
    unseen, normal = _unseen_draws(resamples)
    others = cases * np.maximum(1 - 1 / (9 * cases) + normal / (3 * cases**0.5), 0.01) ** 3  # Gamma-distributed.
    return unseen / (unseen + others)


@cache
def _unseen_draws(resamples: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(2)
    return rng.standard_gamma(_UNSEEN_CASE, resamples), rng.standard_normal(resamples)
