"""Every metric of the protocol, each with its interval, from slides' counts alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field

from cleanslide.counts.records import RegionCounts, SlideCounts
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import Drawn, case_weights, interval, mean_of_defined, share
from cleanslide.metrics.curves import fold_curves
from cleanslide.protocol import OTHER, REGIONS, SENSITIVITY_REGION, UNANNOTATED, Region
from cleanslide.userfiles import Strict

RESAMPLES = 2000
LEVEL = 0.95
FEW_CASES = 20  # With fewer, such an interval holds the truth far less often than it says.

Counts = tuple[np.ndarray, np.ndarray]  # A numerator and a denominator for each slide.


class Estimate(Strict):
    """A value with its 95% case-bootstrap interval. What is undefined is null, as is the interval of one case."""

    value: float | None
    low: float | None
    high: float | None
    n: int = Field(description="The slides that the value rests on.")


class MetricSet(Strict):
    def by_name(self) -> dict[str, Estimate]:
        """Named as in `auroc` and `clean_fp.entropy`."""
        flat: dict[str, Estimate] = {}
        for metric, value in self:
            flat |= (
                {f"{metric}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {metric: value}
            )
        return flat

    @classmethod
    def of(cls, found: Mapping[str, "Resampled"]) -> Self:
        fields: dict[str, Any] = {name: {} for name in cls.model_fields}
        for name, resampled in found.items():
            metric, dot, key = name.partition(".")
            fields[metric] = fields[metric] | {key: resampled.estimate()} if dot else resampled.estimate()
        return cls(**fields)


def lower_is_better(metric: str) -> bool:
    return metric.startswith(("clean_fp", "gap"))


class Metrics(MetricSet):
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


def pooled_counts(slides: Sequence[SlideCounts]) -> dict[str, Counts]:
    """Of each metric under the rule."""
    regions = [slide.regions[SENSITIVITY_REGION] for slide in slides]
    return {
        **{f"clean_fp.{region}": clean_fp_counts(slides, region) for region in REGIONS},
        **{f"sensitivity.{name}": sensitivity_counts(slides, name) for name in artifact_types(slides)},
        "precision": _columns([(_annotated(region.flagged), sum(region.flagged.values())) for region in regions]),
        "f1": _columns([_f1_counts(region) for region in regions]),
    }


@dataclass(frozen=True)
class Resampled:
    values: np.ndarray  # First on the data as they are, and then in each resample. Results on one data set are paired.
    slides: int  # That it rests on,
    cases: int  # and their cases.

    @classmethod
    def of(cls, values: np.ndarray, rests_on: Sequence[Drawn]) -> "Resampled":
        return cls(values, len(rests_on), len({slide.case for slide in rests_on}))

    @classmethod
    def mean(cls, parts: Sequence["Resampled"]) -> "Resampled":
        if not parts:
            return cls(np.full(1 + RESAMPLES, np.nan), 0, 0)
        values = mean_of_defined([part.values for part in parts], len(parts[0].values))
        return cls(values, max(part.slides for part in parts), max(part.cases for part in parts))

    @classmethod
    def in_turn(cls, seeds: Sequence["Resampled"]) -> "Resampled":
        """The mean over seeds, with resamples that take the seeds in turn, so that a lucky seed shows as spread."""
        values = np.array([each.values for each in seeds])
        columns = np.arange(1, values.shape[1])
        return cls(np.r_[values[:, 0].mean(), values[columns % len(seeds), columns]], seeds[0].slides, seeds[0].cases)

    def estimate(self) -> Estimate:
        if np.isnan(self.values[0]):
            return Estimate(value=None, low=None, high=None, n=0)
        bounds = interval(self.values[1:], LEVEL) if self.cases > 1 else None
        # Rounded, since sums differ in their last bit between processors.
        low, high = (round(bound, 10) for bound in bounds) if bounds else (None, None)
        return Estimate(value=round(float(self.values[0]), 10), low=low, high=high, n=self.slides)


def resample(slides: Sequence[SlideCounts], resamples: int = RESAMPLES) -> dict[str, Resampled]:
    """Every metric, named as in `clean_fp.entropy`."""
    weights = np.vstack([np.ones(len(slides)), case_weights(slides, resamples, seed=0)])
    counts, types = pooled_counts(slides), artifact_types(slides)
    sums = np.reshape([*counts.values()], (-1, len(slides))) @ weights.T
    found = {
        name: Resampled.of(share(*sums[2 * row : 2 * row + 2]), [s for s, n in zip(slides, whole, strict=True) if n])
        for row, (name, (_, whole)) in enumerate(counts.items())
    }
    everything = (*types, OTHER)
    by_fold: dict[tuple[str, tuple[str, ...]], list[np.ndarray]] = {
        (metric, classes): []
        for metric in roc.METRICS
        for classes in (everything, *((name,) for name in types))
        if metric == "auroc" or (metric == "average_precision") == (classes is everything)
    }
    # Folds have different models, so their scores are never pooled.
    for fold in fold_curves(slides).values():
        drawn = weights[:, fold.members]
        curves = {classes: drawn @ fold.of(classes) for classes in {(UNANNOTATED,), *(key[1] for key in by_fold)}}
        for (metric, classes), folds in by_fold.items():
            folds.append(roc.METRICS[metric](curves[UNANNOTATED,], curves[classes]))

    def having(classes: Collection[str]) -> list[SlideCounts]:
        return [s for s in slides if s.curve and any(s.curve.cells.get(name) for name in classes)]

    rests_on = {classes: having(classes) for classes in {key[1] for key in by_fold}}
    for (metric, classes), folds in by_fold.items():
        name = metric if classes is everything else f"{'auroc_by_class' if metric == 'auroc' else metric}.{classes[0]}"
        found[name] = Resampled.of(mean_of_defined(folds, len(weights)), rests_on[classes])
    at_5pct = mean_of_defined([found[f"sensitivity_at_5pct_fp.{name}"].values for name in types], len(weights))
    return found | {"mean_sensitivity_at_5pct_fp": Resampled.of(at_5pct, having(types))}


def measure(slides: Sequence[SlideCounts]) -> Metrics:
    return Metrics.of(resample(slides))
