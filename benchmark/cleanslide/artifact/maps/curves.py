"""Picks a fold's thresholds and counts the scores at each, in bounded memory."""

import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cleanslide.artifact.metrics import OPERATING_FP
from cleanslide.artifact.slide_counts import CurveCounts
from cleanslide.data.constants import OTHER, UNANNOTATED
from cleanslide.results import roc

_STEP = 256
MAX_IN_MEMORY = 16_000_000


class _SortedRun:
    """One slide's sorted values. They are kept on disk if a folder is given."""

    def __init__(self, values: np.ndarray, folder: Path | None) -> None:
        values.sort()
        self._length, self.samples = len(values), values[::_STEP].copy()
        self._kept: np.ndarray | Path = values
        if folder:
            self._kept = folder / f"{uuid.uuid4().hex}.npy"
            np.save(self._kept, values)

    def __len__(self) -> int:
        return self._length

    def values(self) -> np.ndarray:
        return np.load(self._kept, mmap_mode="r") if isinstance(self._kept, Path) else self._kept

    def at_or_above(self, thresholds: np.ndarray) -> np.ndarray:
        return roc.at_or_above(self.values(), thresholds)


class SortedValues:
    """Takes one slide's values at a time, and keeps them sorted. Past 16 million, only every 256th is in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runs: list[_SortedRun] = []
        self.size = 0

    def add(self, values: np.ndarray) -> _SortedRun:
        """Sorts `values` in place."""
        self.size += len(values)
        self._runs.append(_SortedRun(values, self._folder if self.size > MAX_IN_MEMORY else None))
        return self._runs[-1]

    def among(self, runs: Iterable[_SortedRun]) -> "SortedValues":
        """Returns the values of only some of the slides, given as `add` returned them."""
        part = SortedValues(self._folder)
        part._runs = [*runs]
        part.size = sum(map(len, part._runs))
        return part

    def every(self, step: int) -> np.ndarray:
        """Returns each slide's smallest value, and every so many after it."""
        return np.unique(np.concatenate([run.values()[::step] for run in self._runs]))

    def at_or_above(self, thresholds: np.ndarray) -> np.ndarray:
        return np.sum([run.at_or_above(thresholds) for run in self._runs], axis=0)

    def at(self, ranks: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns the values of these ranks, where 0 is the smallest."""
        ranks = np.asarray(ranks)
        samples = np.sort(np.concatenate([run.samples for run in self._runs]))
        # Each sample stands for the next 256 values of its run, so these two must lie either side of the rank.
        lows = samples[ranks // _STEP]
        highs = np.append(samples, samples.dtype.type(np.inf))[
            np.minimum(ranks // _STEP + len(self._runs), len(samples))
        ]
        through_low = np.zeros(len(ranks), np.int64)
        between: list[list[np.ndarray]] = [[] for _ in ranks]
        for run in map(_SortedRun.values, self._runs):
            starts, stops = np.searchsorted(run, lows, "right"), np.searchsorted(run, highs, "left")
            through_low += starts
            for parts, start, stop in zip(between, starts, stops, strict=True):
                parts.append(np.array(run[start:stop]))
        ladders = (
            np.sort(np.concatenate([[low, high], *parts]))
            for low, high, parts in zip(lows, highs, between, strict=True)
        )
        rungs = ranks - through_low + 1
        return np.array(
            [ladder[np.clip(rung, 0, len(ladder) - 1)] for ladder, rung in zip(ladders, rungs, strict=True)]
        )

    def percentiles(self, percents: Sequence[float]) -> list[float]:
        """Returns the same as `numpy.percentile`."""
        places = np.array(percents) / 100 * (self.size - 1)
        below, above = np.split(
            self.at(np.concatenate([np.floor(places), np.ceil(places)]).astype(int)).astype(float), 2
        )
        return (below + (above - below) * (places % 1)).tolist()


# Thresholds sit at these shares of the unannotated cells, dense in the tail, and at even shares of the annotated.
_FALSE_POSITIVE_RATES = np.concatenate([OPERATING_FP, np.linspace(1, 0.08, 24), np.geomspace(0.065, 1e-4, 18)])
_SENSITIVITIES = np.linspace(0.98, 0.02, 17)
_TYPE_SENSITIVITIES = np.linspace(1, 0.1, 10)
_TIE_SHARE = 0.002
_DICE_TRIALS = 2000


def count_curves(
    slides: Iterable[dict[str, np.ndarray]], folder: Path, by_type: bool = False
) -> tuple[np.ndarray, list[CurveCounts]]:
    """Returns falling thresholds, and each slide's counts at them. A slide is given as its values by class.

    There are about 64 thresholds. With `by_type`, each type adds about ten, and the one that gives its best Dice.
    """
    negatives, positives = SortedValues(folder), SortedValues(folder)
    runs = [
        {name: (negatives if name == UNANNOTATED else positives).add(values) for name, values in slide.items()}
        for slide in slides
    ]
    marks = [_cuts(negatives, _FALSE_POSITIVE_RATES), _cuts(positives, _SENSITIVITIES)]
    if by_type:
        types = sorted({name for slide in runs for name in slide} - {UNANNOTATED, OTHER})
        for names in (types, *([name] for name in types)):
            own = positives.among(slide[name] for slide in runs for name in names if name in slide)
            marks += [_cuts(own, _TYPE_SENSITIVITIES), _best_dice(negatives, own)]
    thresholds = np.unique(np.concatenate(marks))[::-1]
    return thresholds, [
        CurveCounts(
            cells={name: len(run) for name, run in slide.items()},
            at_or_above={name: run.at_or_above(thresholds).tolist() for name, run in slide.items()},
        )
        for slide in runs
    ]


def _cuts(side: SortedValues, shares: np.ndarray) -> np.ndarray:
    if not side.size:
        return np.empty(0, np.float32)
    cuts = side.at(np.maximum(side.size - 1 - (shares * side.size).astype(int), 0))
    return roc.around_ties(cuts, side.at_or_above, _TIE_SHARE * side.size, np.isin(shares, OPERATING_FP))


def _best_dice(negatives: SortedValues, positives: SortedValues) -> np.ndarray:
    if not positives.size:
        return np.empty(0, np.float32)
    trials = positives.every(1 + positives.size // _DICE_TRIALS)
    found = positives.at_or_above(trials)
    return trials[[np.argmax(found / (negatives.at_or_above(trials) + found + positives.size))]]
