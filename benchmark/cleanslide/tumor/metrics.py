"""The tumour track's counts, and its metrics from those alone. To add a metric, add a row to _ROWS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field

from cleanslide.results import roc
from cleanslide.results.bootstrap import RESAMPLES, Count, Resampled, sample_weights, share
from cleanslide.results.metrics import Metric, MetricSet, MetricTable
from cleanslide.tumor.protocol import CLASSES, NORMAL
from cleanslide.userfiles import StrictModel

Scored = Literal["validation", "test"]
SCORED: tuple[Scored, ...] = ("validation", "test")
_LEVELS = 64  # Thresholds for each side's scores.


class SlidePatches(StrictModel):
    name: str
    case: str
    split: Scored
    patches: dict[str, Count] = Field(description="By class. Empty if it gives none to this experiment.")
    flagged: dict[str, Count] = Field(description="By class, at or above the frozen threshold.")
    at_or_above: list[Count] = Field(description="All its patches, at each threshold of its split.")

    @property
    def clean(self) -> bool:
        """An experiment's negatives all come from normal slides, and its positives from the others."""
        return CLASSES[NORMAL] in self.patches

    @property
    def total(self) -> int:
        return sum(self.patches.values())

    def is_possible(self, thresholds: int) -> bool:
        ladder = [*self.at_or_above, self.total]
        return (
            self.flagged.keys() == self.patches.keys()
            and all(0 < count >= self.flagged[name] for name, count in self.patches.items())
            and len(self.at_or_above) == (thresholds if self.patches else 0)
            and ladder == sorted(ladder)
            and not (self.clean and len(self.patches) > 1)
        )


class Confusion(StrictModel):
    true_positives: Count
    false_negatives: Count
    false_positives: Count
    true_negatives: Count


def youden_threshold(negatives: np.ndarray, positives: np.ndarray) -> float:
    """Maximises sensitivity plus specificity. It takes the highest such score, less half the gap to the next one."""
    scores = np.unique(np.concatenate([negatives, positives]))[::-1]
    found, false = (roc.at_or_above(np.sort(side), scores) for side in (positives, negatives))
    best, *lower = scores[int((found * len(negatives) - false * len(positives)).argmax()) :][:2].tolist()
    return best if not lower or (halfway := best / 2 + lower[0] / 2) <= lower[0] else halfway


def curve_thresholds(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Returns falling thresholds that cut each side's scores evenly."""
    cuts = np.unique(
        [np.quantile(side, np.arange(_LEVELS) / _LEVELS, method="lower") for side in (negatives, positives)]
    )
    return roc.around_ties(cuts, partial(roc.at_or_above, np.sort(np.concatenate([negatives, positives]))), 1)


@dataclass(frozen=True)
class _SplitSample:
    slides: list[SlidePatches]
    weights: np.ndarray
    curve_weights: tuple[np.ndarray, np.ndarray]  # For the negatives and for the positives.

    def _of_side(self, values: np.ndarray, clean: bool) -> Resampled:
        return Resampled.of(values, self.slides, [slide.total * (slide.clean == clean) for slide in self.slides])

    def _of_both_sides(self, values: np.ndarray) -> Resampled:
        """The smaller side limits an interval."""
        sides = [self._of_side(values, clean) for clean in (True, False)]
        return Resampled(values, len(self.slides), min(s.cases for s in sides), min(s.effective for s in sides))

    def auroc(self) -> Resampled:
        sides = (weights @ curves for weights, curves in zip(self.curve_weights, curves_of(self.slides), strict=True))
        return self._of_both_sides(roc.auroc(*sides))

    def accuracy(self, *sides: bool) -> Resampled:
        """Returns the share of patches that are classified rightly, on normal slides (True), tumour slides, or both."""
        outcomes = _outcomes(self.slides) * [[slide.clean in sides] for slide in self.slides]
        values = share(self.weights @ outcomes[:, [0, 3]].sum(axis=1), self.weights @ outcomes.sum(axis=1))
        return self._of_both_sides(values) if len(sides) == 2 else self._of_side(values, *sides)


@dataclass(frozen=True)
class PatchSample:
    validation: _SplitSample
    test: _SplitSample
    classes: Sequence[str] = ()

    @classmethod
    def resampled(cls, slides: Sequence[SlidePatches], resamples: int) -> "PatchSample":
        """Cases are drawn, never patches, and each split is drawn separately. The threshold stays frozen."""

        def sample(split: Scored) -> _SplitSample:
            weights = sample_weights(own := in_split(slides, split), resamples, seed=SCORED.index(split))
            return _SplitSample(own, weights, (weights, weights))

        return cls(sample("validation"), sample("test"))

    @classmethod
    def by_slide(cls, slides: Sequence[SlidePatches]) -> "PatchSample":
        """For the AUC, a slide's patches stand against all those of the other side."""

        def sample(split: Scored) -> _SplitSample:
            own, clean = in_split(slides, split), np.array([[slide.clean] for slide in slides])
            alone = np.array([[slide is each for each in own] for slide in slides], float)
            return _SplitSample(own, alone, (np.where(clean, alone, 1), np.where(clean, 1, alone)))

        return cls(sample("validation"), sample("test"))


def _on_both_splits(
    name: str, label: str, meaning: str, compute: Callable[[_SplitSample], Resampled], tolerance: float | None
) -> Iterator[Metric]:
    def gap(sample: PatchSample) -> Resampled:
        before, after = compute(sample.validation), compute(sample.test)
        cases, effective = min(before.cases, after.cases), min(before.effective, after.effective)
        one, other = before.values[0], after.values[0]
        bounds = min(-other, one - 1), max(1 - other, one)  # One more case lies in only one of the splits.
        return Resampled(before.values - after.values, before.slides + after.slides, cases, effective, bounds)

    yield Metric(name, f"Test {label}", f"{meaning}, on the test slides.", lambda s: compute(s.test), True, tolerance)
    yield Metric(
        f"validation.{name}",
        f"Validation {label}",
        f"{meaning}, on the validation slides.",
        lambda s: compute(s.validation),
    )
    yield Metric(f"gap.{name}", f"Gap in {label}", f"The validation {label} minus the test {label}.", gap, False)


def in_split(slides: Sequence[SlidePatches], split: Scored) -> list[SlidePatches]:
    return sorted((slide for slide in slides if slide.split == split and slide.patches), key=lambda slide: slide.name)


def curves_of(slides: Sequence[SlidePatches]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the negatives' and the positives' counts, one row a slide, in the form that `roc` takes."""
    curves, clean = np.array([[0, *s.at_or_above, s.total] for s in slides], float), [[s.clean] for s in slides]
    return curves * clean, curves * np.logical_not(clean)


def _outcomes(slides: Sequence[SlidePatches]) -> np.ndarray:
    """Returns one row for each slide, in the order of a confusion matrix's fields."""
    pairs = [(s.clean, flagged := sum(s.flagged.values()), s.total - flagged) for s in slides]
    return np.array([(0, 0, *counts) if clean else (*counts, 0, 0) for clean, *counts in pairs])


def confusion(slides: Sequence[SlidePatches], split: Scored) -> Confusion:
    totals = _outcomes(in_split(slides, split)).sum(axis=0).tolist()
    return Confusion(**dict(zip(Confusion.model_fields, totals, strict=True)))


_ROWS: list[tuple[str, str, str, Callable[[_SplitSample], Resampled], float | None]] = [
    ("auroc", "AUC", "The chance that a positive patch scores above a negative one", _SplitSample.auroc, 0.01),
    (
        "accuracy",
        "accuracy",
        "The share of patches that are classified rightly",
        lambda s: s.accuracy(True, False),
        0.02,
    ),
    ("sensitivity", "sensitivity", "The share of positive patches that are flagged", lambda s: s.accuracy(False), 0.02),
    (
        "specificity",
        "specificity",
        "The share of negative patches that are not flagged",
        lambda s: s.accuracy(True),
        None,
    ),
]
METRICS = MetricTable(*chain(*zip(*(_on_both_splits(*row) for row in _ROWS), strict=True)))
TumorMetrics: TypeAlias = METRICS.model("TumorMetrics", __name__)  # type: ignore[valid-type]


def measure_patch_counts(slides: Sequence[SlidePatches]) -> MetricSet:
    found = METRICS.resample(PatchSample.resampled(slides, RESAMPLES))
    return TumorMetrics.of({name: each.estimate() for name, each in found.items()})
