"""The artifact track's metrics, each computed from slides' counts alone. To add one, add a row to METRICS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from cleanslide.artifact.counts.records import FoldCurves, RegionCounts, SlideCounts, fold_curves
from cleanslide.artifact.protocol import SENSITIVITY_REGION, Region
from cleanslide.data.constants import OTHER, UNANNOTATED
from cleanslide.results import roc
from cleanslide.results.bootstrap import RESAMPLES, Resampled, mean_of_defined, sample_weights, share
from cleanslide.results.metrics import Metric, MetricSet, MetricTable

Counts = tuple[np.ndarray, np.ndarray]  # A numerator and a denominator for each slide.
_CurveMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
