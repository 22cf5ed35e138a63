"""The counts as a result stores them, and as arrays for each fold."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from cleanslide.artifact.protocol import Region
from cleanslide.data.constants import UNANNOTATED
from cleanslide.results import roc
from cleanslide.results.bootstrap import Count, mean_of_defined, share
from cleanslide.userfiles import StrictModel

OPERATING_FP = (0.01, 0.05)


class RegionCounts(StrictModel):
    """Cells by class. The class `unannotated` holds those outside the ground truth."""

    cells: dict[str, Count]
    flagged: dict[str, Count]

    @property
    def total(self) -> int:
        return sum(self.cells.values())

    @property
    def false_positives(self) -> int:
        return self.flagged.get(UNANNOTATED, 0)

    @property
    def total_flagged(self) -> int:
        return sum(self.flagged.values())

    @property
    def annotated(self) -> int:
        return self.total - self.cells.get(UNANNOTATED, 0)

    @property
    def true_positives(self) -> int:
        return self.total_flagged - self.false_positives


class CurveCounts(StrictModel):
    """Covered cells that either tissue method accepts, by class."""

    cells: dict[str, Count]
    at_or_above: dict[str, list[Count]] = Field(description="At each threshold of the slide's fold.")

    def is_possible(self, thresholds: int | None) -> bool:
        if UNANNOTATED not in self.cells or self.cells.keys() != self.at_or_above.keys():
            return False
        ladders = ([*counts, self.cells[name]] for name, counts in self.at_or_above.items())
        return all(len(ladder) - 1 == thresholds and ladder == sorted(ladder) for ladder in ladders)


class SlideCounts(StrictModel):
    name: str
    case: str
    fold: str
    clean: bool
    windows: Count
    unscored_cells: Count = Field(description="Cells of a region that the map left NaN. They are not counted.")
    regions: dict[Region, RegionCounts]
    curve: CurveCounts | None = Field(description="Null for a mask.")
    point: RegionCounts | None = Field(None, description="For a mask: its flags on the cells that a curve has.")


class FoldRule(StrictModel):
    name: str
    percentiles: dict[Region, tuple[float, float]] = Field(description="P65 and P75 of the raw scores.")
    thresholds: list[float] = Field(description="Falling, on the blurred scores.")


@dataclass(frozen=True)
class FoldCurves:
    members: list[int]  # Where its slides are in the list that it was made from.
    counts: dict[str, np.ndarray]  # For each class, one row a slide, which rises from no cells to all.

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
    """Returns the sensitivity at each fold's own false-positive rate, averaged over folds and then types."""
    folds = [(rates[name], fold) for name, fold in pooled.items() if name in rates]
    by_type = [
        mean_of_defined([roc.sensitivity_at(rate, fold.of([UNANNOTATED]), fold.of([name])) for rate, fold in folds], 1)
        for name in types
    ]
    return float(mean_of_defined(by_type, 1)[0])


def mask_point(slides: Sequence[SlideCounts], types: Sequence[str]) -> tuple[dict[str, float], float]:
    """Returns a mask's operating point on the cells that curves cover: its FP by fold, and its mean sensitivity."""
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
