"""The artifact track's counts, and its metrics from those alone. To add a metric, add a row to METRICS."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from pydantic import Field

from cleanslide.artifact.protocol import SENSITIVITY_REGION, Region
from cleanslide.data.constants import OTHER, UNANNOTATED
from cleanslide.results import roc
from cleanslide.results.bootstrap import RESAMPLES, Count, Resampled, mean_of_defined, sample_weights, share
from cleanslide.results.metrics import Metric, MetricSet, MetricTable
from cleanslide.userfiles import StrictModel

OPERATING_FP = (0.01, 0.05)
Counts = tuple[np.ndarray, np.ndarray]  # A numerator and a denominator for each slide.
_CurveMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]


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


@dataclass
class CellSample:
    slides: Sequence[SlideCounts]
    weights: np.ndarray  # One row for each value that is wanted, and one column for each slide.
    negative_weights: np.ndarray  # The same for the negatives of ROC curves.
    _curves: dict[tuple[str, ...], list[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def resampled(cls, slides: Sequence[SlideCounts], resamples: int) -> "CellSample":
        return cls(slides, weights := sample_weights(slides, resamples), weights)

    @classmethod
    def by_slide(cls, slides: Sequence[SlideCounts]) -> "CellSample":
        """On a curve, a slide's artifacts stand against the unannotated cells of its whole fold."""
        return cls(slides, np.eye(len(slides)), np.ones((len(slides), len(slides))))

    @cached_property
    def classes(self) -> list[str]:
        return artifact_types(self.slides)

    @cached_property
    def _folds(self) -> list[FoldCurves]:
        return [*fold_curves(self.slides).values()]

    def _curve(self, *classes: str) -> list[np.ndarray]:
        if classes not in self._curves:
            weights = self.negative_weights if classes == (UNANNOTATED,) else self.weights
            self._curves[classes] = [weights[:, fold.members] @ fold.of(classes) for fold in self._folds]
        return self._curves[classes]

    def _having(self, classes: Sequence[str]) -> list[SlideCounts]:
        return [slide for slide in self.slides if slide.curve and any(map(slide.curve.cells.get, classes))]

    def pooled(self, counts: Counts) -> Resampled:
        """Returns a ratio of cells, summed over all slides."""
        rests_on = [slide for slide, whole in zip(self.slides, counts[1], strict=True) if whole]
        return Resampled.of(share(*(self.weights @ column for column in counts)), rests_on)

    def over_folds(self, metric: _CurveMetric, *classes: str) -> Resampled:
        """Averages a curve's metric over folds, whose scores come from different models and are never pooled."""
        classes = classes or (*self.classes, OTHER)
        by_fold = [*map(metric, self._curve(UNANNOTATED), self._curve(*classes))]
        return Resampled.of(mean_of_defined(by_fold, len(self.weights)), self._having(classes))

    def over_classes(self, metric: _CurveMetric) -> Resampled:
        by_class = [self.over_folds(metric, name).values for name in self.classes]
        return Resampled.of(mean_of_defined(by_class, len(self.weights)), self._having(self.classes))


def artifact_types(slides: Sequence[SlideCounts]) -> list[str]:
    return sorted({name for slide in slides for name in slide.regions[SENSITIVITY_REGION].cells} - {UNANNOTATED, OTHER})


def clean_fp_counts(slides: Sequence[SlideCounts], region: Region) -> Counts:
    counts = [(s.regions[region].false_positives, s.regions[region].total) if s.clean else (0, 0) for s in slides]
    return _columns(counts)


def sensitivity_counts(slides: Sequence[SlideCounts], name: str) -> Counts:
    return _in_region(slides, lambda region: (region.flagged.get(name, 0), region.cells.get(name, 0)))


def _in_region(slides: Sequence[SlideCounts], count: Callable[[RegionCounts], tuple[int, int]]) -> Counts:
    return _columns([count(slide.regions[SENSITIVITY_REGION]) for slide in slides])


def _columns(pairs: list[tuple[int, int]]) -> Counts:
    part, whole = np.array(pairs, float).reshape(-1, 2).T
    return part, whole


def _clean_fp(region: Region, label: str, tolerance: float | None = None) -> Metric:
    meaning = f"The share of the {region} region that the threshold rule flags on clean slides."
    return Metric(
        f"clean_fp.{region}", label, meaning, lambda s: s.pooled(clean_fp_counts(s.slides, region)), False, tolerance
    )


def _sensitivity_at(percent: int) -> Metric:
    return Metric(
        f"sensitivity_at_{percent}pct_fp.*",
        f"Sensitivity at {percent}% FP",
        f"The share of a type's cells that is found when {percent}% of the unannotated cells are flagged.",
        lambda s, name: s.over_folds(partial(roc.sensitivity_at, percent / 100), name),
    )


METRICS = MetricTable(
    _clean_fp("entropy", "Clean FP", tolerance=0.01),
    _clean_fp("saturation", "Clean FP, saturation region"),
    _clean_fp("annotator", "Clean FP, annotator's region"),
    Metric(
        "sensitivity.*",
        "Sensitivity under the threshold rule",
        "The share of a type's cells that the threshold rule flags.",
        lambda s, name: s.pooled(sensitivity_counts(s.slides, name)),
        tolerance=0.02,
    ),
    Metric(
        "precision",
        "Precision",
        "The share of the cells flagged by the threshold rule that are annotated.",
        lambda s: s.pooled(_in_region(s.slides, lambda r: (r.true_positives, r.total_flagged))),
    ),
    Metric(
        "f1",
        "F1",
        "The harmonic mean of precision and sensitivity under the threshold rule, over all annotated cells.",
        lambda s: s.pooled(_in_region(s.slides, lambda r: (2 * r.true_positives, r.total_flagged + r.annotated))),
        tolerance=0.02,
    ),
    Metric(
        "auroc",
        "AUROC",
        "The chance that an annotated cell scores above an unannotated one.",
        lambda s: s.over_folds(roc.auroc),
        tolerance=0.01,
    ),
    Metric(
        "auroc_by_class.*",
        "AUROC",
        "The chance that a cell of one type scores above an unannotated one.",
        lambda s, name: s.over_folds(roc.auroc, name),
    ),
    Metric(
        "average_precision",
        "Average precision",
        "The area under the curve of precision against sensitivity.",
        lambda s: s.over_folds(roc.average_precision),
    ),
    _sensitivity_at(1),
    _sensitivity_at(5),
    Metric(
        "mean_sensitivity_at_5pct_fp",
        "Sensitivity at 5% FP",
        "The share of each type that is found when 5% of the unannotated cells are flagged, averaged over types.",
        lambda s: s.over_classes(partial(roc.sensitivity_at, 0.05)),
        tolerance=0.01,
    ),
)
Metrics: TypeAlias = METRICS.model("Metrics", __name__)  # type: ignore[valid-type]


def measure(slides: Sequence[SlideCounts]) -> MetricSet:
    found = METRICS.resample(CellSample.resampled(slides, RESAMPLES))
    return Metrics.of({name: each.estimate() for name, each in found.items()})
