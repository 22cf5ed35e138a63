"""The case bootstrap, as weights: a resample's pooled counts are one matrix product."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np


class Drawn(Protocol):
    """A slide, as the bootstrap sees it."""

    @property
    def case(self) -> str: ...

    @property
    def clean(self) -> bool: ...


def case_weights(slides: Sequence[Drawn], resamples: int, seed: int) -> np.ndarray:
    """How often each slide is drawn, a row a resample. Cases with a clean slide and the others are drawn apart."""
    return _weights(tuple((slide.case, slide.clean) for slide in slides), resamples, seed)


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
    """NaN where there is nothing to take a share of."""
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0)


def mean_of_defined(rows: Sequence[np.ndarray], length: int) -> np.ndarray:
    stack = np.array(rows).reshape(-1, length)
    return share(np.nansum(stack, axis=0), (~np.isnan(stack)).sum(axis=0))


def interval(resampled: np.ndarray, level: float) -> tuple[float, float] | None:
    """As `numpy.quantile` gives it, without its overhead."""
    defined = np.sort(resampled[~np.isnan(resampled)])
    if not defined.size:
        return None

    def at(quantile: float) -> float:
        below, onward = divmod(quantile * (len(defined) - 1), 1)
        low, high = defined[int(below)], defined[min(int(below) + 1, len(defined) - 1)]
        return float(low + (high - low) * onward)

    return at((1 - level) / 2), at((1 + level) / 2)
