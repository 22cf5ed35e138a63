"""Exact percentiles of more values than fit in memory."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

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
