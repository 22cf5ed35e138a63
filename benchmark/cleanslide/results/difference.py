"""The paired difference between two arms. `compare` and a board's ties both come from it, and so always agree."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cleanslide.results.bootstrap import LEVEL, Estimate, Resampled
from cleanslide.results.table import places_for

Lead = Literal["better", "worse", "inconclusive"]
_PAIRED_RESAMPLES = 1000


def paired_values(merit: Resampled) -> np.ndarray:
    """Returns the value, and then its resamples, spread out as Student's t is for so few cases."""
    # The 97.5% point of t over that of the normal distribution, as a series in the degrees of freedom.
    student = np.polyval([0.81, 1.30, 1.44, 1.21, 1], 1 / max(1, merit.effective - 1))
    spread = merit.spread_by(float(student) * merit.shortfall)[: 1 + _PAIRED_RESAMPLES]
    return np.round(spread, 9)  # So that equal figures are equal on every processor.


def leads(differences: np.ndarray) -> np.ndarray:
    """Whether the interval of each row of resampled differences lies above zero."""
    return np.count_nonzero(~(differences > 0), axis=-1) <= _in_tail(differences)


def _in_tail(differences: np.ndarray) -> int:
    return round((1 - LEVEL) / 2 * differences.shape[-1]) - 1


def paired_difference(old: Sequence[Resampled], new: Sequence[Resampled]) -> tuple[Lead, Estimate]:
    """`old` and `new` hold each seed's resamples of a metric for which higher is better."""
    before, after = Resampled.in_turn(old), Resampled.in_turn(new)
    differences = np.round(paired_values(after) - paired_values(before), 9) + 0
    if np.isnan(value := float(differences[0])):
        return "inconclusive", Estimate(value=None, low=None, high=None, n=0)
    if before.cases < 2:
        return "inconclusive", Estimate(value=value, low=None, high=None, n=before.slides)
    resamples = np.sort(differences[1:]).clip(-1, 1)
    low, high = resamples[[_in_tail(resamples), -1 - _in_tail(resamples)]].tolist()
    lead: Lead = "better" if leads(resamples) else "worse" if leads(-resamples) else "inconclusive"
    return lead, Estimate(value=value, low=low, high=high, n=before.slides)


def change_in_words(found: Estimate) -> str:
    if found.value is None or found.low is None or found.high is None:
        return f"{found.value or 0:+.3f} (one case gives no interval)"
    places = places_for(lambda low, high: (low > 0, high < 0), found.low, found.high)
    return f"{found.value:+.{places}f} (95% interval {found.low:+.{places}f} to {found.high:+.{places}f})"
