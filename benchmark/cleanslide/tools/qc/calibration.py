"""Freezes a threshold on the held-out maps of a cross-validation."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cleanslide.artifact.counts.evaluation import SlideMap
from cleanslide.artifact.counts.sorted_values import SortedValues
from cleanslide.artifact.maps.threshold import unit_of
from cleanslide.artifact.pools.layout import EITHER
from cleanslide.artifact.protocol import PERCENTILES
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED, Output
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.results.bootstrap import RESAMPLES, Estimate, Resampled, sample_weights, share
from cleanslide.tools.qc.model import ExpectedRates, FrozenRule, flags_of


@dataclass(frozen=True)
class _Counts:
    name: str
    case: str
    clean: bool
    classes: dict[str, tuple[int, int]]  # Flagged cells, and all cells.


@dataclass(frozen=True)
class Calibrate(EntryTask):
    stage = "Freezing the threshold"
    maps: tuple[SlideMap, ...]
    fp: float
    output: Output

    @classmethod
    def of(cls, maps: Sequence[SlideMap], fp: float, output: Output, cache: Cache) -> Self:
        return cls(
            cache.entry("counts", "calibration", [each.key for each in maps], fp, output), tuple(maps), fp, output
        )

    @property
    def memory_mb(self) -> float:
        return max(each.memory_mb for each in self.maps)

    def make(self, draft: Draft, context: TaskContext) -> None:
        with tempfile.TemporaryDirectory(dir=draft.path) as spill:
            rule = self._rule(Path(spill)) if self.output == "scores" else None
        counts = [_counted(each, rule) for each in self.maps]
        draft.facts.update(rule=rule and rule.model_dump(), expected=_expectation(counts).model_dump())

    def _rule(self, spill: Path) -> FrozenRule:
        raw, negatives = SortedValues(spill), SortedValues(spill)
        for each in self.maps:
            scores, cells = each.scored(EITHER)
            raw.add(scores[cells])
        low, high = raw.percentiles(PERCENTILES)
        rule = FrozenRule(fill=low, unit=unit_of(low, high), cut=0)
        for each in self.maps:
            scores, cells = each.scored(EITHER)
            negatives.add(rule.values(scores, cells)[each.layout.slide.truth.labels()[cells] == 0])
        (cut,) = negatives.at([negatives.size - 1 - int(self.fp * negatives.size)])
        return rule.model_copy(update={"cut": float(cut)})


def _counted(each: SlideMap, rule: FrozenRule | None) -> _Counts:
    (scores, cells), slide = each.scored(EITHER), each.layout.slide
    labels, names = slide.truth.labels(), slide.truth.classes
    flagged, every = (
        np.bincount(labels[x], minlength=len(names)).tolist() for x in (flags_of(scores, cells, rule), cells)
    )
    classes = {name: (part, whole) for name, part, whole in zip(names, flagged, every, strict=True) if whole}
    return _Counts(slide.name, slide.case, slide.truth.clean, classes)


def _expectation(slides: Sequence[_Counts]) -> ExpectedRates:
    def rate(name: str, clean_only: bool = False) -> Estimate:
        having = [each for each in slides if name in each.classes and (each.clean or not clean_only)]
        weights = sample_weights(having, RESAMPLES)
        sums = weights @ np.reshape([each.classes[name] for each in having], (-1, 2))
        return Resampled.of(share(*sums.T), having).estimate()

    types = sorted({name for each in slides for name in each.classes} - {UNANNOTATED, IGNORE, OTHER})
    return ExpectedRates(
        fp=rate(UNANNOTATED),
        clean_fp=rate(UNANNOTATED, clean_only=True),
        fp_by_slide={each.name: found[0] / found[1] for each in slides if (found := each.classes.get(UNANNOTATED))},
        sensitivity={name: rate(name) for name in types},
    )
