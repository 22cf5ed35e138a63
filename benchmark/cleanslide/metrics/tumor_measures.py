"""The tumour track's counts, and every metric with its interval, from those alone."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from cleanslide.counts.records import Count
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import case_weights, share
from cleanslide.metrics.measures import RESAMPLES, Estimate, MetricSet, Resampled
from cleanslide.tumor_protocol import CLASSES, NORMAL
from cleanslide.userfiles import Strict

Scored = Literal["validation", "test"]
SCORED: tuple[Scored, ...] = ("validation", "test")
_LEVELS = 64  # Thresholds for each side's scores.


class SlidePatches(Strict):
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


class Confusion(Strict):
    true_positives: Count
    false_negatives: Count
    false_positives: Count
    true_negatives: Count


class TumorMetrics(MetricSet):
    """On the test slides, unless a key says otherwise."""

    auroc: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    validation: dict[str, Estimate]
    gap: dict[str, Estimate] = Field(description="Validation less test.")


def youden_threshold(negatives: np.ndarray, positives: np.ndarray) -> float:
    """Where sensitivity plus specificity is largest: halfway to the next lower score, and the highest of equals."""
    scores = np.unique(np.concatenate([negatives, positives]))[::-1]
    gain = at_or_above(positives, scores) * len(negatives) - at_or_above(negatives, scores) * len(positives)
    best, *lower = scores[int(gain.argmax()) :][:2].tolist()
    return best if not lower or (halfway := best / 2 + lower[0] / 2) <= lower[0] else halfway


def at_or_above(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)


def curve_thresholds(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Falling. Each side is cut evenly, and a score that many patches share has a step to itself."""
    levels, every = np.arange(_LEVELS) / _LEVELS, np.concatenate([negatives, positives])
    cuts = np.unique([np.quantile(side, levels, method="lower") for side in (negatives, positives)])
    just_above = np.nextafter(cuts, np.inf)
    shared = at_or_above(every, cuts) - at_or_above(every, just_above) > 1
    return np.unique(np.concatenate([cuts, just_above[shared]]))[::-1]


def in_split(slides: Sequence[SlidePatches], split: Scored) -> list[SlidePatches]:
    return sorted((slide for slide in slides if slide.split == split and slide.patches), key=lambda slide: slide.name)


def curves_of(slides: Sequence[SlidePatches]) -> tuple[np.ndarray, np.ndarray]:
    """The negatives and the positives, a row a slide, in the form that `roc` takes."""
    curves, clean = np.array([[0, *s.at_or_above, s.total] for s in slides], float), [[s.clean] for s in slides]
    return curves * clean, curves * np.logical_not(clean)


def _outcomes(slides: Sequence[SlidePatches]) -> np.ndarray:
    """A row a slide, in the order of a confusion matrix's fields."""
    pairs = [(s.clean, flagged := sum(s.flagged.values()), s.total - flagged) for s in slides]
    return np.array([(0, 0, *counts) if clean else (*counts, 0, 0) for clean, *counts in pairs])


def confusion(slides: Sequence[SlidePatches], split: Scored) -> Confusion:
    totals = _outcomes(in_split(slides, split)).sum(axis=0).tolist()
    return Confusion(**dict(zip(Confusion.model_fields, totals, strict=True)))


def _resampled(slides: list[SlidePatches], resamples: int, seed: int) -> Iterator[tuple[str, Resampled]]:
    weights = np.vstack([np.ones(len(slides)), case_weights(slides, resamples, seed)])
    found, missed, false, rejected = (weights @ _outcomes(slides)).T
    normal, tumor = ([slide for slide in slides if slide.clean == clean] for clean in (True, False))
    cases = min(len({slide.case for slide in side}) for side in (normal, tumor))  # The smaller side limits an interval.
    yield "auroc", Resampled(roc.auroc(*(weights @ side for side in curves_of(slides))), len(slides), cases)
    yield "accuracy", Resampled(share(found + rejected, found + missed + false + rejected), len(slides), cases)
    yield "sensitivity", Resampled.of(share(found, found + missed), tumor)
    yield "specificity", Resampled.of(share(rejected, false + rejected), normal)


def resample_tumor(slides: Sequence[SlidePatches], resamples: int = RESAMPLES) -> dict[str, Resampled]:
    """Cases are drawn, never patches, and apart for the two splits. The threshold stays frozen."""
    before, after = (dict(_resampled(in_split(slides, split), resamples, seed)) for seed, split in enumerate(SCORED))
    gaps = {
        f"gap.{name}": Resampled(each.values - test.values, each.slides + test.slides, min(each.cases, test.cases))
        for name, each in before.items()
        if (test := after[name])
    }
    return after | {f"validation.{name}": each for name, each in before.items()} | gaps
