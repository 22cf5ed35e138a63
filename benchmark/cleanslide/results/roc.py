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
    flagged = np.maximum(negatives + positives, 1e-12)  # The floor changes only terms that are multiplied by 0.
    gaining = np.flatnonzero((positives[:, 1:] > positives[:, :-1]).any(axis=0))
    before, after, found = flagged[:, gaining], flagged[:, gaining + 1], positives[:, gaining]
    gained = positives[:, gaining + 1] - found
    slope = gained / np.maximum(after - before, 1e-12)
    # In place, since a board does this for thousands of resamples of each type, fold and result.
    found -= slope * before
    found *= np.log(np.divide(after, before, out=after), out=after)
    found += gained
    return share(np.einsum("ij,ij->i", slope, found), positives[:, -1] * (negatives[:, -1] > 0))


def dice_at(step: int, negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Returns NaN where there is nothing to find, as the other metrics do."""
    found, total = positives[:, step], positives[:, -1]
    return share(2 * found, (negatives[:, step] + found + total) * (total > 0))


def best_dice(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    halves = negatives + positives
    halves += np.where(positives[:, -1:] > 0, positives[:, -1:], np.nan)
    return 2 * np.divide(positives, halves, out=halves).max(axis=1)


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
