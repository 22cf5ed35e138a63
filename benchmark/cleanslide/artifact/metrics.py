"""The artifact track's metrics, from a result's counts alone.

To add a metric, add a row to METRICS. To show it on boards, also name it in view.py.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

import numpy as np

from cleanslide.artifact.protocol import MIN_CASE_CELLS, PRIMARY_REGION, SENSITIVITY_REGION, ProtocolName, Region
from cleanslide.artifact.slide_counts import (
    FoldCurves,
    RegionCounts,
    SlideCounts,
    artifact_types,
    fold_curves,
    ranked_types,
    strength_parts,
)
from cleanslide.data.constants import OTHER, UNANNOTATED
from cleanslide.results import roc
from cleanslide.results.bootstrap import RESAMPLES, Resampled, mean_of_defined, sample_weights, share
from cleanslide.results.metrics import Metric, MetricSet, MetricTable

OPERATING_FP = (0.01, 0.05)
RANKING_FP = 0.05
RANKED_BY = "mean_sensitivity_at_5pct_fp"
BY_STRENGTH = "sensitivity_by_strength"
CLEAR_SPACE_FP = "clear_space_fp_at_5pct_dense"
Counts = tuple[np.ndarray, np.ndarray]  # A numerator and a denominator for each slide.
Tissue = Literal["all", "clear_space", "dense"]
_CurveMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class CellSample:
    slides: Sequence[SlideCounts]
    protocol: ProtocolName
    weights: np.ndarray  # One row for each value that is wanted, and one column for each slide.
    negative_weights: np.ndarray  # The same for the negatives of ROC curves.
    allowed: Sequence[str] | None = None  # The only types that may be ranked.
    _curves: dict[tuple[str, ...], list[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def resampled(
        cls, slides: Sequence[SlideCounts], protocol: ProtocolName, resamples: int, allowed: Sequence[str] | None = None
    ) -> "CellSample":
        return cls(slides, protocol, weights := sample_weights(slides, resamples), weights, allowed)

    @classmethod
    def by_slide(
        cls, slides: Sequence[SlideCounts], protocol: ProtocolName, allowed: Sequence[str] | None
    ) -> "CellSample":
        """On a curve, a slide's artifacts stand against the unannotated cells of its whole fold."""
        return cls(slides, protocol, np.eye(len(slides)), np.ones((len(slides), len(slides))), allowed)

    @property
    def is_resampled(self) -> bool:
        return self.negative_weights is self.weights

    @cached_property
    def alone(self) -> "CellSample":
        """For metrics that depend on how common artifacts are. There a slide stands against its own cells."""
        return self if self.is_resampled else replace(self, negative_weights=self.weights, _curves={})

    @cached_property
    def classes(self) -> list[str]:
        return artifact_types(self.slides)

    @cached_property
    def ranked(self) -> list[str]:
        types = self.classes if self.protocol == "paper" else ranked_types(self.slides)
        return [name for name in types if self.allowed is None or name in self.allowed]

    @cached_property
    def positives(self) -> tuple[str, ...]:
        """Under the standard protocol, a mark that is no artifact type counts neither for nor against a detector."""
        return (*self.classes, OTHER) if self.protocol == "paper" else (*self.classes,)

    @cached_property
    def folds(self) -> list[FoldCurves]:
        return fold_curves(self.slides)

    @cached_property
    def bare_folds(self) -> list[str]:
        """The folds with next to no annotated artifact. Nothing in them says where a score map should be cut."""
        return [fold.name for fold in self.folds if fold.of(self.positives)[:, -1].sum() < MIN_CASE_CELLS]

    @property
    def is_mask(self) -> bool:
        return not self.slides[0].curve

    @cached_property
    def at_point(self) -> "CellSample":
        """The detector as a mask, if it declares a threshold."""
        if self.is_mask or not all(slide.point for slide in self.slides):
            return self
        curves = dict.fromkeys(("curve", "clear", "by_strength"))
        return replace(self, slides=[slide.model_copy(update=curves) for slide in self.slides], _curves={})

    @cached_property
    def named_types(self) -> list[str]:
        """The artifact types that the detector has a map for."""
        named = {name for slide in self.slides for row in (slide.confusion or {}).values() for name in row}
        return [name for name in self.classes if name in named]

    def overlap(self, name: str, weight: int) -> Resampled:
        """Returns the IoU of a type's cells with those that are flagged as it or, with a weight of 2, their Dice."""

        def counts(slide: SlideCounts) -> tuple[int, int]:
            called = {true: row.get(name, 0) for true, row in (slide.confusion or {}).items() if true != OTHER}
            right = called.get(name, 0)
            return weight * right, sum(called.values()) + slide.ranked.get(name, 0) + (weight - 2) * right

        part, whole = (self.weights @ column for column in _columns([*map(counts, self.slides)]))
        return Resampled.of(share(part, whole), self.slides, self._sizes([name]))

    def flagged_at_point(self, name: str) -> Resampled:
        points = (slide.point for slide in self.slides)
        return self.pooled(_columns([(p.flagged.get(name, 0), p.cells.get(name, 0)) if p else (0, 0) for p in points]))

    def _curve(self, *classes: str) -> list[np.ndarray]:
        if classes not in self._curves:
            weights = self.negative_weights if classes == (UNANNOTATED,) else self.weights
            self._curves[classes] = [_weighted(weights, fold, fold.of(classes)) for fold in self.folds]
        return self._curves[classes]

    def _sizes(self, classes: Sequence[str]) -> np.ndarray:
        sizes = np.zeros(len(self.slides))
        for fold in self.folds:
            sizes[fold.members] = fold.of(classes)[:, -1]
        return sizes

    def pooled(self, counts: Counts) -> Resampled:
        """Returns a ratio of cells, summed over all slides."""
        return Resampled.of(share(*(self.weights @ column for column in counts)), self.slides, counts[1])

    def _fold_mean(self, by_fold: Sequence[np.ndarray], classes: Sequence[str]) -> np.ndarray:
        """The standard protocol weighs a fold by its positives, so that a few stray cells cannot count as a fold."""
        sizes = None if self.protocol == "paper" else [curve[:, -1] for curve in self._curve(*classes)]
        return mean_of_defined(by_fold, len(self.weights), sizes)

    def over_folds(self, metric: _CurveMetric, *classes: str, of_masks: bool = False) -> Resampled:
        """Averages a curve's metric over folds, whose scores come from different models and are never pooled."""
        if self.is_mask != of_masks:
            return Resampled(np.full(len(self.weights), np.nan), 0, 0, 0)
        classes = classes or self.positives
        by_fold = [*map(metric, self._curve(UNANNOTATED), self._curve(*classes))]
        return Resampled.of(self._fold_mean(by_fold, classes), self.slides, self._sizes(classes))

    def over_classes(self, metric: _CurveMetric) -> Resampled:
        parts = [part for name in self.ranked if (part := self.over_folds(metric, name)).cases]
        whole = Resampled.of(np.empty(0), self.slides, self._sizes(self.ranked))
        if parts:
            whole = replace(whole, effective=min(whole.cases, len(parts) ** 2 / sum(1 / p.effective for p in parts)))
        # A type rests on fewer cases than the mean does, so its resamples fall further short.
        spread = [
            part.spread_by(part.shortfall / whole.shortfall) if self.is_resampled else part.values for part in parts
        ]
        return replace(whole, values=mean_of_defined(spread, len(self.weights)))

    def sensitivity_at(self, rates: Mapping[str, float], types: Sequence[str] | None = None) -> float:
        """Returns the sensitivity in these folds, each at its own FP, averaged over types. A mask keeps its own FP."""

        def in_fold(fold: FoldCurves, false: np.ndarray, found: np.ndarray) -> np.ndarray:
            if fold.name not in rates:
                return np.full(len(found), np.nan)
            return (
                share(found[:, 1], found[:, -1]) if self.is_mask else roc.sensitivity_at(rates[fold.name], false, found)
            )

        by_type = [
            self._fold_mean([*map(in_fold, self.folds, self._curve(UNANNOTATED), self._curve(name))], [name])
            for name in (self.ranked if types is None else types)
        ]
        return float(mean_of_defined(by_type, len(self.weights))[0])

    def mask_fp(self) -> dict[str, float]:
        """Returns the share of the unannotated ranked cells that a mask flags, by fold."""
        false = {fold.name: fold.counts[UNANNOTATED].sum(axis=0) for fold in self.folds}
        return {name: float(steps[1] / steps[-1]) for name, steps in false.items() if steps[-1]}

    @cached_property
    def _best_steps(self) -> list[int] | None:
        """The threshold of each fold that, with the others, gives the best Dice. Dinkelbach's method finds them."""
        if self.is_mask:
            return [1] * len(self.folds)
        curves = [(fold.of([UNANNOTATED]).sum(axis=0), fold.of(self.positives).sum(axis=0)) for fold in self.folds]
        total, dice = sum(found[-1] for _, found in curves), 0.0
        while total:
            steps = [int(np.argmax(2 * found - dice * (false + found))) for false, found in curves]
            false, found = np.sum([np.array(curve)[:, step] for curve, step in zip(curves, steps, strict=True)], axis=0)
            if (better := 2 * found / (false + found + total)) <= dice:
                return steps
            dice = better
        return None

    def false_positives(self, tissue: Tissue) -> Resampled:
        counts = np.zeros((2, 2, len(self.slides)))
        for fold, step in zip(self.folds, self._best_steps or (), strict=False):
            if self.is_mask or fold.name not in self.bare_folds:
                counts[..., fold.members] = [side[:, [step, -1]].T for side in (fold.counts[UNANNOTATED], fold.clear)]
        return self._in_tissue(tissue, *counts)

    def clear_space_fp(self) -> Resampled:
        """Each fold is cut where 5% of its dense tissue is flagged. No annotated cell has a part in that."""
        by_fold, totals, sizes = [], [], np.zeros(len(self.slides))
        for fold, every in zip(() if self.is_mask else self.folds, self._curve(UNANNOTATED), strict=False):
            dense = every - _weighted(self.negative_weights, fold, fold.clear)
            by_fold.append(roc.sensitivity_at(RANKING_FP, dense, clear := _weighted(self.weights, fold, fold.clear)))
            totals.append(clear[:, -1])
            sizes[fold.members] = fold.clear[:, -1]
        return Resampled.of(mean_of_defined(by_fold, len(self.weights), totals), self.slides, sizes)

    def rule_false_positives(self, tissue: Tissue) -> Resampled:
        regions = (slide.regions[PRIMARY_REGION] for slide in self.slides)
        every = _columns([(region.false_positives, region.total - region.annotated) for region in regions])
        clear = _columns([slide.clear.rule if slide.clear else (0, 0) for slide in self.slides])
        return self._in_tissue(tissue, np.array(every), np.array(clear))

    def _in_tissue(self, tissue: Tissue, every: np.ndarray, clear: np.ndarray) -> Resampled:
        known = all(slide.clear for slide in self.slides)
        part, whole = {"all": every, "clear_space": clear * known, "dense": (every - clear) * known}[tissue]
        return self.pooled((part, whole))


def _weighted(weights: np.ndarray, fold: FoldCurves, counts: np.ndarray) -> np.ndarray:
    """Returns one curve for each row of weights. It is laid out by column, which is how the metrics read it."""
    return (counts.T @ weights.T[fold.members]).T


def clean_fp_counts(slides: Sequence[SlideCounts], region: Region) -> Counts:
    counts = [(s.regions[region].false_positives, s.regions[region].total) if s.clean else (0, 0) for s in slides]
    return _columns(counts)


def sensitivity_counts(slides: Sequence[SlideCounts], name: str) -> Counts:
    return _in_region(slides, lambda region: (region.flagged.get(name, 0), region.cells.get(name, 0)))


def ranked_counts(slides: Sequence[SlideCounts], name: str) -> Counts:
    return _columns([(s.ranked.get(name, 0), s.annotated.get(name, 0)) if s.annotated else (0, 0) for s in slides])


def _in_region(slides: Sequence[SlideCounts], count: Callable[[RegionCounts], tuple[int, int]]) -> Counts:
    return _columns([count(slide.regions[SENSITIVITY_REGION]) for slide in slides])


def _columns(pairs: list[tuple[int, int]]) -> Counts:
    part, whole = np.array(pairs, float).reshape(-1, 2).T
    return part, whole


def _sensitivity_at(percent: int) -> Metric:
    return Metric(
        f"sensitivity_at_{percent}pct_fp.*",
        f"Sensitivity at {percent}% FP",
        f"The share of a type's cells that is found when {percent}% of the unannotated cells are flagged.",
        lambda s, name: s.over_folds(partial(roc.sensitivity_at, percent / 100), name),
    )


TISSUES: dict[Tissue, str] = {"all": "all tissue", "clear_space": "clear-space tissue", "dense": "dense tissue"}


def _fp(tissue: Tissue) -> Metric:
    meaning = (
        f"The share of the unannotated cells in {TISSUES[tissue]}, on all slides, that is flagged at the thresholds "
        "with the best Dice, or by a mask."
    )
    return Metric(f"fp.{tissue}", f"FP in {TISSUES[tissue]}", meaning, lambda s: s.false_positives(tissue), False)


def _rule_fp(tissue: Tissue) -> Metric:
    label = f"FP in {TISSUES[tissue]} (paper's rule)"
    meaning = (
        f"The share of the entropy region's unannotated cells in {TISSUES[tissue]}, on all slides, that the paper's "
        "rule flags."
    )
    return Metric(f"rule_fp.{tissue}", label, meaning, lambda s: s.rule_false_positives(tissue), False)


def _overlap(name: str, label: str, weight: int) -> Metric:
    meaning = (
        f"The {label} of a type's cells with the flagged cells where that type's map is highest. Flags are at the "
        "detector's own threshold or, with none, at each fold's best."
    )
    return Metric(
        f"{name}.*",
        f"{label} of the named type",
        meaning,
        lambda s, key: s.overlap(key, weight),
        keys=lambda s: s.named_types,
    )


def _clean_fp(region: Region, label: str, tolerance: float | None = None) -> Metric:
    meaning = f"The share of the {region} region that the paper's rule flags on clean slides."
    return Metric(
        f"clean_fp.{region}", label, meaning, lambda s: s.pooled(clean_fp_counts(s.slides, region)), False, tolerance
    )


METRICS = MetricTable(
    Metric(
        RANKED_BY,
        "Sensitivity at 5% FP",
        "The mean, over the ranked types, of the share that is found when 5% of the unannotated cells are flagged.",
        lambda s: s.over_classes(partial(roc.sensitivity_at, RANKING_FP)),
        tolerance=0.01,
    ),
    _sensitivity_at(1),
    _sensitivity_at(5),
    Metric(
        f"{BY_STRENGTH}.*",
        "Sensitivity at 5% FP",
        "The same for the injected artifacts of one type and strength, named as in `fold@0.25`.",
        lambda s, name: s.over_folds(partial(roc.sensitivity_at, RANKING_FP), name),
        keys=lambda s: strength_parts(s.slides),
    ),
    Metric(
        "dice",
        "Dice (upper bound)",
        "The overlap of flagged and annotated cells at each fold's best threshold, which is picked with the labels.",
        lambda s: s.alone.over_folds(roc.best_dice),
        tolerance=0.02,
    ),
    Metric(
        "dice_by_class.*",
        "Dice (upper bound)",
        "Dice at each fold's best threshold for one type, without the cells of other types.",
        lambda s, name: s.alone.over_folds(roc.best_dice, name),
    ),
    Metric(
        "dice_at_threshold",
        "Dice at own threshold",
        "The overlap of flagged and annotated cells, for a mask or at the threshold that a detector declares.",
        lambda s: s.at_point.alone.over_folds(partial(roc.dice_at, 1), of_masks=True),
        tolerance=0.02,
    ),
    Metric(
        "fp_at_threshold",
        "FP at own threshold",
        "The share of the unannotated cells that is flagged there.",
        lambda s: s.flagged_at_point(UNANNOTATED),
        higher_is_better=False,
    ),
    Metric(
        "sensitivity_at_threshold.*",
        "Sensitivity at own threshold",
        "The share of a type's cells that is flagged there.",
        CellSample.flagged_at_point,
        keys=lambda s: s.classes if s.slides[0].point else [],
    ),
    _overlap("typed_dice", "Dice", 2),
    _overlap("typed_iou", "IoU", 1),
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
        lambda s: s.alone.over_folds(roc.average_precision),
        tolerance=0.02,
    ),
    Metric(
        "average_precision_by_class.*",
        "Average precision",
        "Average precision for one type, without the cells of other types.",
        lambda s, name: s.alone.over_folds(roc.average_precision, name),
    ),
    *map(_fp, TISSUES),
    Metric(
        CLEAR_SPACE_FP,
        "Clear-space FP at 5% in dense tissue",
        "The share of unannotated clear-space tissue that is flagged when 5% of unannotated dense tissue is.",
        CellSample.clear_space_fp,
        higher_is_better=False,
    ),
    Metric(
        "ranked_share.*",
        "Share ranked",
        "The share of a type's annotated cells that lies in the ranked tissue. The rest is in no metric above.",
        lambda s, name: s.pooled(ranked_counts(s.slides, name)),
    ),
    _clean_fp("entropy", "Clean FP (paper's rule)", tolerance=0.01),
    _clean_fp("saturation", "Clean FP, saturation region (paper's rule)"),
    _clean_fp("annotator", "Clean FP, annotator's region (paper's rule)"),
    *map(_rule_fp, TISSUES),
    Metric(
        "sensitivity.*",
        "Sensitivity (paper's rule)",
        "The share of a type's cells that the paper's rule flags.",
        lambda s, name: s.pooled(sensitivity_counts(s.slides, name)),
        tolerance=0.02,
    ),
    Metric(
        "precision",
        "Precision (paper's rule)",
        "The share of the cells flagged by the paper's rule that are annotated.",
        lambda s: s.pooled(_in_region(s.slides, lambda r: (r.true_positives, r.total_flagged))),
    ),
    Metric(
        "f1",
        "F1 (paper's rule)",
        "The harmonic mean of precision and sensitivity under the paper's rule, over all annotated cells.",
        lambda s: s.pooled(_in_region(s.slides, lambda r: (2 * r.true_positives, r.total_flagged + r.annotated))),
        tolerance=0.02,
    ),
)
Metrics: TypeAlias = METRICS.model("Metrics", __name__)  # type: ignore[valid-type]


def measure(slides: Sequence[SlideCounts], protocol: ProtocolName, allowed: Sequence[str] | None = None) -> MetricSet:
    found = METRICS.resample(CellSample.resampled(slides, protocol, RESAMPLES, allowed))
    return Metrics.of({name: each.estimate() for name, each in found.items()})
