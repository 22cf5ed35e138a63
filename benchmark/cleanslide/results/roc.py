"""ROC curves as counts: their thresholds, and their metrics with straight lines between points and so through ties.

Each metric takes the counts of negatives and of positives at or above falling thresholds, one row a resample. The first
column is 0 and the last is the total.
"""

from collections.abc import Callable

import numpy as np

from cleanslide.results.bootstrap import share


def auroc(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    area = np.einsum("ij,ij->i", negatives[:, 1:], positives[:, :-1]) - np.einsum(
        "ij,ij->i", negatives[:, :-1], positives[:, 1:]
    )
    # The trapezoids' sum, of which all other terms cancel.
    return 0.5 + share(area / 2, negatives[:, -1] * positives[:, -1])


def sensitivity_at(rate: float, negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    allowed = rate * negatives[:, -1]
    rows = np.arange(len(negatives))
    last = np.count_nonzero(negatives[:, :-1] <= allowed[:, None], axis=1) - 1
    step = negatives[rows, last + 1] - negatives[rows, last]
    onward = np.where(step > 0, share(allowed - negatives[rows, last], step), np.where(allowed > 0, 1, np.nan))
    found = positives[rows, last] + onward * (positives[rows, last + 1] - positives[rows, last])
    return share(found, positives[:, -1])


def average_precision(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The integral of precision over recall, in closed form on each segment (as Davis and Goadrich interpolate)."""
    flagged = negatives + positives
    before, gained = flagged[:, :-1], np.diff(positives)
    # The floor changes only the terms that are multiplied by 0.
    slope = gained / np.maximum(np.diff(flagged), 1e-12)
    growth = np.diff(np.log(np.maximum(flagged, 1e-12)))
    area = slope * (gained + (positives[:, :-1] - slope * before) * growth)
    return share(area.sum(axis=1), positives[:, -1] * (negatives[:, -1] > 0))


def dice(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Returns Dice at each threshold, or NaN where there is nothing to find."""
    total = positives[:, -1:]
    return share(2 * positives, (negatives + positives + total) * (total > 0))


def best_dice(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return dice(negatives, positives).max(axis=1)


def at_or_above(ordered: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Counts the sorted values at or above each threshold."""
    return len(ordered) - np.searchsorted(ordered, thresholds)


def around_ties(
    cuts: np.ndarray, count: Callable[[np.ndarray], np.ndarray], most_tied: float, always: np.ndarray | bool = False
) -> np.ndarray:
    """Returns the cuts as falling thresholds, with one more just above each cut that over `most_tied` values equal.

    With a threshold on each side of a tie, the straight line through it is exact. `count` counts values at or above.
    """
    just_above = np.nextafter(cuts, cuts.dtype.type(np.inf))
    return np.unique(np.concatenate([cuts, just_above[(count(cuts) - count(just_above) > most_tied) | always]]))[::-1]
