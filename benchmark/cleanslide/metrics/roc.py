"""Metrics of a curve of counts, with straight lines between its points, and so through ties.

Each takes the counts of negatives and of positives at or above falling thresholds, a row a resample. The first
column is 0 and the last is the total.
"""

import numpy as np

from cleanslide.metrics.bootstrap import share


def auroc(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return share(np.trapezoid(positives, negatives), negatives[:, -1] * positives[:, -1])


def sensitivity_at(rate: float, negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    allowed = rate * negatives[:, -1]
    rows = np.arange(len(negatives))
    last = (negatives[:, :-1] <= allowed[:, None]).sum(axis=1) - 1
    onward = share(allowed - negatives[rows, last], negatives[rows, last + 1] - negatives[rows, last])
    found = positives[rows, last] + onward * (positives[rows, last + 1] - positives[rows, last])
    return share(found, positives[:, -1])


def average_precision(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The integral of precision over recall, in closed form on each segment (as Davis and Goadrich interpolate)."""
    flagged = negatives + positives
    before, gained = flagged[:, :-1], np.diff(positives)
    slope = np.nan_to_num(share(gained, np.diff(flagged)))
    growth = np.log(np.nan_to_num(share(flagged[:, 1:], before), nan=1))
    area = slope * (gained + (positives[:, :-1] - slope * before) * growth)
    return share(area.sum(axis=1), positives[:, -1] * (negatives[:, -1] > 0))
