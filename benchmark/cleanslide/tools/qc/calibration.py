"""Chooses a model's threshold, and measures it on cases that had no part in the choice.

Scores of different fits are on different scales, so each fit gets its own threshold, from its own held-out slides.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cleanslide.artifact.counts import SlideMap
from cleanslide.artifact.maps.curves import SortedValues
from cleanslide.artifact.pools.layout import RANKED
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.results.bootstrap import RESAMPLES, Estimate, Resampled, sample_weights, share
from cleanslide.tools.qc.model import ExpectedRates, FrozenRule, flags_of

_MAX_PARTS = 10  # With more cases than this, they are left out several at a time.


@dataclass(frozen=True)
class _Counts:
    name: str
    case: str
    clean: bool
    classes: dict[str, tuple[int, int]]  # Flagged cells, and all cells.


@dataclass(frozen=True)
class Calibrate(EntryTask):
    stage = "Freezing the threshold"
    groups: tuple[tuple[SlideMap, ...], ...]  # Each fit's held-out maps. The first fit is the one that is kept.
    fp: float | None  # None if the detector's own operating point is kept.
    own: FrozenRule | None

    @classmethod
    def of(cls, groups: Sequence[Sequence[SlideMap]], fp: float | None, threshold: float | None, cache: Cache) -> Self:
        entry = cache.entry("counts", "calibration", [[each.key for each in maps] for maps in groups], fp, threshold)
        # A rule flags what is above its cut, and a declared threshold flags itself too.
        cut = None if threshold is None else float(np.nextafter(np.float32(threshold), -np.inf, dtype=np.float32))
        return cls(entry, tuple(map(tuple, groups)), fp, None if cut is None else FrozenRule(cut=cut, blur=False))

    @property
    def memory_mb(self) -> float:
        return max(each.memory_mb for maps in self.groups for each in maps)

    def make(self, draft: Draft, context: TaskContext) -> None:
        rules, counts = list[FrozenRule | None](), list[_Counts]()
        for maps in self.groups:
            if self.fp is None:
                counts += [_counted(each, self.own) for each in maps]
                continue
            with tempfile.TemporaryDirectory(dir=draft.path) as spill:
                negatives = SortedValues(Path(spill))
                runs = {each.layout.slide.name: negatives.add(_unannotated(each)) for each in maps}
                rules.append(self._rule(negatives))
                for left_out in _parts(maps):
                    names = {each.layout.slide.name for each in left_out}
                    rule = self._rule(negatives.among(run for name, run in runs.items() if name not in names))
                    counts += [_counted(each, rule) for each in left_out] if rule else []
        kept = rules[0] if rules else self.own
        draft.facts.update(rule=kept and kept.model_dump(), expected=_expectation(counts).model_dump())

    def _rule(self, negatives: SortedValues) -> FrozenRule | None:
        if not (negatives.size and self.fp):
            return None
        (cut,) = negatives.at([negatives.size - 1 - int(self.fp * negatives.size)])
        return FrozenRule(cut=float(cut), blur=False)


def _unannotated(each: SlideMap) -> np.ndarray:
    scores, cells = each.scored(RANKED)
    return scores[cells & (each.layout.slide.truth.labels() == 0)]


def _parts(maps: Sequence[SlideMap]) -> Iterator[list[SlideMap]]:
    cases = sorted({each.layout.slide.case for each in maps})
    for start in range(min(_MAX_PARTS, len(cases))):
        yield [each for each in maps if each.layout.slide.case in cases[start::_MAX_PARTS]]


def _counted(each: SlideMap, rule: FrozenRule | None) -> _Counts:
    (scores, cells), slide = each.scored(RANKED), each.layout.slide
    labels, names = slide.truth.labels(), slide.truth.classes
    flagged, every = (
        np.bincount(labels[x], minlength=len(names)).tolist() for x in (flags_of(scores, cells, rule), cells)
    )
    classes = {name: (part, whole) for name, part, whole in zip(names, flagged, every, strict=True) if whole}
    return _Counts(slide.name, slide.case, slide.truth.clean, classes)


def _expectation(slides: Sequence[_Counts]) -> ExpectedRates:
    def rate(name: str, clean_only: bool = False) -> Estimate:
        having = [each for each in slides if name in each.classes and (each.clean or not clean_only)]
        counts = np.reshape([each.classes[name] for each in having], (-1, 2))
        return Resampled.of(share(*(sample_weights(having, RESAMPLES) @ counts).T), having, counts[:, 1]).estimate()

    types = sorted({name for each in slides for name in each.classes} - {UNANNOTATED, IGNORE, OTHER})
    return ExpectedRates(
        fp=rate(UNANNOTATED),
        clean_fp=rate(UNANNOTATED, clean_only=True),
        fp_by_slide={each.name: found[0] / found[1] for each in slides if (found := each.classes.get(UNANNOTATED))},
        sensitivity={name: rate(name) for name in types},
    )
