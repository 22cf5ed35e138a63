"""The case bootstrap, as weights: a resample's pooled counts are one matrix product."""

from collections.abc import Sequence

import numpy as np

from cleanslide.counts.records import SlideCounts


def case_weights(slides: Sequence[SlideCounts], resamples: int, seed: int) -> np.ndarray:
    """How often each slide is drawn, a row a resample. Cases with a clean slide and the others are drawn apart."""
    rng = np.random.RandomState(seed)  # Its stream is frozen, so a stored result gives the same interval for good.
    clean = {slide.case for slide in slides if slide.clean}
    drawn: dict[str, np.ndarray] = {}
    for stratum in (sorted(clean), sorted({slide.case for slide in slides} - clean)):
        if size := len(stratum):
            picks = rng.randint(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
            counts = np.bincount(picks.ravel(), minlength=resamples * size).reshape(resamples, size)
            drawn.update(zip(stratum, counts.T, strict=True))
    return np.array([drawn[slide.case] for slide in slides], np.float64).reshape(len(slides), resamples).T


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to take a share of."""
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0)


def interval(resampled: np.ndarray, level: float) -> tuple[float, float] | None:
    defined = resampled[~np.isnan(resampled)]
    if not defined.size:
        return None
    low, high = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
