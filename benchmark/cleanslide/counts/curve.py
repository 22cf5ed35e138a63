"""Counts at about 64 thresholds a fold, from which the metrics that need no rule are made."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cleanslide.counts.ranked import Ranked
from cleanslide.counts.records import OPERATING_FP, CurveCounts
from cleanslide.protocol import UNANNOTATED

# Thresholds sit at these shares of the unannotated cells, dense in the tail, and at even shares of the annotated.
_FALSE_POSITIVE_RATES = np.concatenate([OPERATING_FP, np.linspace(1, 0.08, 24), np.geomspace(0.065, 1e-4, 18)])
_SENSITIVITIES = np.linspace(0.98, 0.02, 17)
_TIE_SHARE = 0.002


def count_curves(slides: Iterable[dict[str, np.ndarray]], folder: Path) -> tuple[np.ndarray, list[CurveCounts]]:
    """The falling thresholds, and each slide's counts. A slide is given as its float32 values by class."""
    negatives, positives = Ranked(folder), Ranked(folder)
    runs = [
        {name: (negatives if name == UNANNOTATED else positives).add(values) for name, values in slide.items()}
        for slide in slides
    ]
    marks = [np.empty(0, np.float32)]
    for ranked, shares in ((negatives, _FALSE_POSITIVE_RATES), (positives, _SENSITIVITIES)):
        if ranked.size:
            at = ranked.at(np.maximum(ranked.size - 1 - (shares * ranked.size).astype(int), 0)).astype(np.float32)
            just_above = np.nextafter(at, np.float32(np.inf))
            # With a threshold on each side of a tie, a straight line through the tie is exact.
            tied = ranked.at_or_above(at) - ranked.at_or_above(just_above) > _TIE_SHARE * ranked.size
            marks += [at, just_above[tied | np.isin(shares, OPERATING_FP)]]
    thresholds = np.unique(np.concatenate(marks))[::-1]
    return thresholds, [
        CurveCounts(
            cells={name: len(run) for name, run in slide.items()},
            at_or_above={name: run.at_or_above(thresholds).tolist() for name, run in slide.items()},
        )
        for slide in runs
    ]
