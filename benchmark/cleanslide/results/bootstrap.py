"""The case bootstrap. Resamples are given as weights, so that their pooled counts are one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from cleanslide.userfiles import StrictModel


class Drawn(Protocol):
    """A slide, as the bootstrap sees it."""

    @property
    def case(self) -> str: ...

    @property
    def clean(self) -> bool: ...


def case_weights(slides: Sequence[Drawn], resamples: int, seed: int) -> np.ndarray:
    """Returns how often each slide is drawn, one row a resample. Cases with a clean slide are drawn separately."""
    return _weights(tuple((slide.case, slide.clean) for slide in slides), resamples, seed)


def sample_weights(slides: Sequence[Drawn], resamples: int, seed: int = 0) -> np.ndarray:
    """Returns a row of ones for the data as they are, followed by the resamples."""
    return np.vstack([np.ones(len(slides)), case_weights(slides, resamples, seed)])


@lru_cache(maxsize=4)
def _weights(slides: tuple[tuple[str, bool], ...], resamples: int, seed: int) -> np.ndarray:
    rng = np.random.RandomState(seed)  # Its stream is frozen, so a stored result gives the same interval for good.
    clean = {case for case, is_clean in slides if is_clean}
    drawn: dict[str, np.ndarray] = {}
    for stratum in (sorted(clean), sorted({case for case, _ in slides} - clean)):
        if size := len(stratum):
            picks = rng.randint(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
            counts = np.bincount(picks.ravel(), minlength=resamples * size).reshape(resamples, size)
            drawn.update(zip(stratum, counts.T, strict=True))
    weights = np.array([drawn[case] for case, _ in slides], np.float64).reshape(len(slides), resamples).T
    weights.flags.writeable = False
    return weights


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives NaN where the whole is zero."""
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0)


def mean_of_defined(rows: Sequence[np.ndarray], length: int) -> np.ndarray:
    stack = np.array(rows).reshape(-1, length)
    return share(np.nansum(stack, axis=0), (~np.isnan(stack)).sum(axis=0))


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


RESAMPLES = 2000
LEVEL = 0.95
FEW_CASES = 20  # With fewer cases, an interval holds the truth far less often than it claims.
Count = Annotated[int, Field(ge=0, le=2**53)]


class Estimate(StrictModel):
    """A value with its 95% case-bootstrap interval. What is undefined is null, as is the interval of one case."""

    value: float | None
    low: float | None
    high: float | None
    n: int = Field(description="The slides that the value rests on.")


@dataclass(frozen=True)
class Resampled:
    values: np.ndarray  # The value itself, and then each resample's. Results on one data set share their resamples.
    slides: int  # The number of slides that it rests on.
    cases: int  # The number of their cases.

    @classmethod
    def of(cls, values: np.ndarray, rests_on: Sequence[Drawn]) -> "Resampled":
        return cls(values, len(rests_on), len({slide.case for slide in rests_on}))

    @classmethod
    def mean(cls, parts: Sequence["Resampled"]) -> "Resampled":
        if not parts:
            return cls(np.full(1 + RESAMPLES, np.nan), 0, 0)
        values = mean_of_defined([part.values for part in parts], len(parts[0].values))
        return cls(values, max(part.slides for part in parts), max(part.cases for part in parts))

    @classmethod
    def in_turn(cls, seeds: Sequence["Resampled"]) -> "Resampled":
        """Returns the mean over seeds. Its resamples take the seeds in turn, so that a lucky seed shows as spread."""
        values = np.array([each.values for each in seeds])
        columns = np.arange(1, values.shape[1])
        return cls(np.r_[values[:, 0].mean(), values[columns % len(seeds), columns]], seeds[0].slides, seeds[0].cases)

    def estimate(self) -> Estimate:
        if np.isnan(self.values[0]):
            return Estimate(value=None, low=None, high=None, n=0)
        bounds = interval(self.values[1:], LEVEL) if self.cases > 1 else None
        # Rounded, since sums differ in their last bit between processors.
        low, high = (round(bound, 10) for bound in bounds) if bounds else (None, None)
        return Estimate(value=round(float(self.values[0]), 10), low=low, high=high, n=self.slides)
