"""Every metric of the protocol, each with its interval, from slides' counts alone."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from pydantic import Field

from cleanslide.counts.records import OPERATING_FP, RegionCounts, SlideCounts
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import case_weights, interval, share
from cleanslide.protocol import OTHER, REGIONS, SENSITIVITY_REGION, UNANNOTATED, Region
from cleanslide.userfiles import Strict

RESAMPLES = 2000
LEVEL = 0.95

Counts = tuple[np.ndarray, np.ndarray]  # A numerator and a denominator for each slide.
_CurveMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Estimate(Strict):
    """A value with its 95% case-bootstrap interval. What is undefined is null, as is the interval of one case."""

    value: float | None
    low: float | None
    high: float | None
    n: int = Field(description="The slides that the value rests on.")


class Metrics(Strict):
    clean_fp: dict[Region, Estimate]
    sensitivity: dict[str, Estimate]
    precision: Estimate
    f1: Estimate
    auroc: Estimate
    auroc_by_class: dict[str, Estimate]
    average_precision: Estimate
    sensitivity_at_1pct_fp: dict[str, Estimate]
    sensitivity_at_5pct_fp: dict[str, Estimate]
    mean_sensitivity_at_5pct_fp: Estimate = Field(description="Averaged over the artifact types.")

    def by_name(self) -> dict[str, Estimate]:
        """Named as in `auroc` and `clean_fp.entropy`."""
        flat: dict[str, Estimate] = {}
        for metric, value in self:
            flat |= (
                {f"{metric}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {metric: value}
            )
        return flat


def artifact_types(slides: Sequence[SlideCounts]) -> list[str]:
    return sorted({name for slide in slides for name in slide.regions[SENSITIVITY_REGION].cells} - {UNANNOTATED, OTHER})


def clean_fp_counts(slides: Sequence[SlideCounts], region: Region) -> Counts:
    counts = [(s.regions[region].false_positives, s.regions[region].total) if s.clean else (0, 0) for s in slides]
    return _columns(counts)


def sensitivity_counts(slides: Sequence[SlideCounts], name: str) -> Counts:
    regions = [slide.regions[SENSITIVITY_REGION] for slide in slides]
    return _columns([(region.flagged.get(name, 0), region.cells.get(name, 0)) for region in regions])


def _columns(pairs: list[tuple[int, int]]) -> Counts:
    part, whole = np.array(pairs, float).reshape(-1, 2).T
    return part, whole


def _annotated(counts: dict[str, int]) -> int:
    return sum(counts.values()) - counts.get(UNANNOTATED, 0)


def _f1_counts(region: RegionCounts) -> tuple[int, int]:
    return 2 * _annotated(region.flagged), sum(region.flagged.values()) + _annotated(region.cells)


def _mean(rows: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Over those that are defined."""
    stack = np.array(rows).reshape(-1, length)
    return share(np.nansum(stack, axis=0), (~np.isnan(stack)).sum(axis=0))


class _Estimator:
    """The first row of its weights is the data as they are, and the others are resamples."""

    def __init__(self, slides: Sequence[SlideCounts]) -> None:
        self.slides = slides
        self.weights = np.vstack([np.ones(len(slides)), case_weights(slides, RESAMPLES, seed=0)])

    def estimate(self, values: np.ndarray, rests_on: Sequence[SlideCounts]) -> Estimate:
        if np.isnan(values[0]):
            return Estimate(value=None, low=None, high=None, n=0)
        bounds = interval(values[1:], LEVEL) if len({slide.case for slide in rests_on}) > 1 else None
        # Rounded, since sums differ in their last bit between processors.
        low, high = (round(bound, 10) for bound in bounds) if bounds else (None, None)
        return Estimate(value=round(float(values[0]), 10), low=low, high=high, n=len(rests_on))

    def pooled(self, counts: Counts) -> Estimate:
        part, whole = counts
        rests_on = [slide for slide, cells in zip(self.slides, whole, strict=True) if cells]
        return self.estimate(share(self.weights @ part, self.weights @ whole), rests_on)

    def curves(self, classes: Collection[str]) -> list[np.ndarray]:
        """For each fold, the resampled counts of these classes' cells, from none to all."""
        folds = []
        for fold in sorted({slide.fold for slide in self.slides if slide.curve}):
            members = [(index, s.curve) for index, s in enumerate(self.slides) if s.curve and s.fold == fold]
            counts = np.zeros((len(members), len(members[0][1].at_or_above[UNANNOTATED]) + 2))
            for row, (_, curve) in zip(counts, members, strict=True):
                for name in curve.cells.keys() & classes:
                    row[1:] += [*curve.at_or_above[name], curve.cells[name]]
            folds.append(self.weights[:, [index for index, _ in members]] @ counts)
        return folds

    def having(self, classes: Collection[str]) -> list[SlideCounts]:
        return [s for s in self.slides if s.curve and any(s.curve.cells.get(name) for name in classes)]


def measure(slides: Sequence[SlideCounts]) -> Metrics:
    estimator = _Estimator(slides)
    types = artifact_types(slides)
    everything = (*types, OTHER)
    regions = [slide.regions[SENSITIVITY_REGION] for slide in slides]
    negatives = estimator.curves([UNANNOTATED])
    positives = {classes: estimator.curves(classes) for classes in (everything, *((name,) for name in types))}

    def over_folds(metric: _CurveMetric, classes: tuple[str, ...]) -> np.ndarray:
        """Folds have different models, so their scores are never pooled."""
        return _mean([metric(*fold) for fold in zip(negatives, positives[classes], strict=True)], RESAMPLES + 1)

    def overall(metric: _CurveMetric) -> Estimate:
        return estimator.estimate(over_folds(metric, everything), estimator.having(everything))

    def by_type(metric: _CurveMetric) -> dict[str, Estimate]:
        return {name: estimator.estimate(over_folds(metric, (name,)), estimator.having([name])) for name in types}

    at_1pct, at_5pct = (partial(roc.sensitivity_at, rate) for rate in OPERATING_FP)
    mean_at_5pct = _mean([over_folds(at_5pct, (name,)) for name in types], RESAMPLES + 1)
    return Metrics(
        clean_fp={region: estimator.pooled(clean_fp_counts(slides, region)) for region in REGIONS},
        sensitivity={name: estimator.pooled(sensitivity_counts(slides, name)) for name in types},
        precision=estimator.pooled(_columns([(_annotated(r.flagged), sum(r.flagged.values())) for r in regions])),
        f1=estimator.pooled(_columns([_f1_counts(region) for region in regions])),
        auroc=overall(roc.auroc),
        auroc_by_class=by_type(roc.auroc),
        average_precision=overall(roc.average_precision),
        sensitivity_at_1pct_fp=by_type(at_1pct),
        sensitivity_at_5pct_fp=by_type(at_5pct),
        mean_sensitivity_at_5pct_fp=estimator.estimate(mean_at_5pct, estimator.having(types)),
    )
