"""Slides' counts at each threshold, as arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cleanslide.counts.records import SlideCounts
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import mean_of_defined, share
from cleanslide.protocol import UNANNOTATED


@dataclass(frozen=True)
class FoldCurves:
    members: list[int]  # Where its slides are in the list that it was made from.
    counts: dict[str, np.ndarray]  # By class, a row a slide: its cells from none to all.

    def of(self, classes: Collection[str]) -> np.ndarray:
        return sum((self.counts[name] for name in classes if name in self.counts), 0 * self.counts[UNANNOTATED])

    def pooled(self) -> "FoldCurves":
        return FoldCurves([], {name: rows.sum(axis=0, keepdims=True) for name, rows in self.counts.items()})


def fold_curves(slides: Sequence[SlideCounts]) -> dict[str, FoldCurves]:
    folds = {}
    for fold in sorted({slide.fold for slide in slides if slide.curve}):
        curves = {index: slide.curve for index, slide in enumerate(slides) if slide.curve and slide.fold == fold}
        length = len(next(iter(curves.values())).at_or_above[UNANNOTATED]) + 2
        counts = {name: np.zeros((len(curves), length)) for curve in curves.values() for name in curve.cells}
        for row, curve in enumerate(curves.values()):
            for name, cells in curve.cells.items():
                counts[name][row, 1:-1], counts[name][row, -1] = curve.at_or_above[name], cells
        folds[fold] = FoldCurves([*curves], counts)
    return folds


def mean_sensitivity_at(rates: Mapping[str, float], pooled: Mapping[str, FoldCurves], types: Sequence[str]) -> float:
    """At each fold's own rate of false positives; averaged over folds, and then over types. NaN if undefined."""
    folds = [(rates[name], fold) for name, fold in pooled.items() if name in rates]
    by_type = [
        mean_of_defined([roc.sensitivity_at(rate, fold.of([UNANNOTATED]), fold.of([name])) for rate, fold in folds], 1)
        for name in types
    ]
    return float(mean_of_defined(by_type, 1)[0])


def mask_point(slides: Sequence[SlideCounts], types: Sequence[str]) -> tuple[dict[str, float], float]:
    """A mask's one operating point, on the cells that curves are taken over: FP by fold, and mean sensitivity."""
    folds = sorted({slide.fold for slide in slides if slide.point})

    def flagged(name: str) -> np.ndarray:
        counts = np.zeros((2, len(folds)))
        for slide in slides:
            if slide.point:
                counts[:, folds.index(slide.fold)] += slide.point.flagged.get(name, 0), slide.point.cells.get(name, 0)
        return share(*counts)

    rates = {fold: rate for fold, rate in zip(folds, flagged(UNANNOTATED).tolist(), strict=True) if not np.isnan(rate)}
    by_type = [mean_of_defined([*flagged(name)[:, None]], 1) for name in types]
    return rates, float(mean_of_defined(by_type, 1)[0])
