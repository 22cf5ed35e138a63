"""Counts one fold's maps against the truth, with one slide in memory at a time."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps import threshold
from cleanslide.artifact.maps.scoring import MAP_FILE
from cleanslide.artifact.metrics import OPERATING_FP, CurveCounts, FoldRule, RegionCounts, SlideCounts
from cleanslide.artifact.pools.layout import EITHER, Layout
from cleanslide.artifact.protocol import PERCENTILES, PRIMARY_REGION, REGIONS, Region
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import IGNORE, UNANNOTATED, Output
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.results import roc
from cleanslide.runtime.calls import Cost

_STEP = 256
MAX_IN_MEMORY = 16_000_000


class _SortedRun:
    """One slide's sorted values. They are kept on disk if a folder is given."""

    def __init__(self, values: np.ndarray, folder: Path | None) -> None:
        values.sort()
        self._length, self.samples = len(values), values[::_STEP].copy()
        self._kept: np.ndarray | Path = values
        if folder:
            self._kept = folder / f"{uuid.uuid4().hex}.npy"
            np.save(self._kept, values)

    def __len__(self) -> int:
        return self._length

    def values(self) -> np.ndarray:
        return np.load(self._kept, mmap_mode="r") if isinstance(self._kept, Path) else self._kept

    def at_or_above(self, thresholds: np.ndarray) -> np.ndarray:
        return roc.at_or_above(self.values(), thresholds)


class SortedValues:
    """Takes one slide's values at a time, and keeps them sorted. Past 16 million, only every 256th is in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runs: list[_SortedRun] = []
        self.size = 0

    def add(self, values: np.ndarray) -> _SortedRun:
        """Sorts `values` in place."""
        self.size += len(values)
        self._runs.append(_SortedRun(values, self._folder if self.size > MAX_IN_MEMORY else None))
        return self._runs[-1]

    def at_or_above(self, thresholds: np.ndarray) -> np.ndarray:
        return np.sum([run.at_or_above(thresholds) for run in self._runs], axis=0)

    def at(self, ranks: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns the values of these ranks, where 0 is the smallest."""
        ranks = np.asarray(ranks)
        samples = np.sort(np.concatenate([run.samples for run in self._runs]))
        # Each sample stands for the next 256 values of its run, so these two must lie either side of the rank.
        lows = samples[ranks // _STEP]
        highs = np.append(samples, samples.dtype.type(np.inf))[
            np.minimum(ranks // _STEP + len(self._runs), len(samples))
        ]
        through_low = np.zeros(len(ranks), np.int64)
        between: list[list[np.ndarray]] = [[] for _ in ranks]
        for run in map(_SortedRun.values, self._runs):
            starts, stops = np.searchsorted(run, lows, "right"), np.searchsorted(run, highs, "left")
            through_low += starts
            for parts, start, stop in zip(between, starts, stops, strict=True):
                parts.append(np.array(run[start:stop]))
        ladders = (
            np.sort(np.concatenate([[low, high], *parts]))
            for low, high, parts in zip(lows, highs, between, strict=True)
        )
        rungs = ranks - through_low + 1
        return np.array(
            [ladder[np.clip(rung, 0, len(ladder) - 1)] for ladder, rung in zip(ladders, rungs, strict=True)]
        )

    def percentiles(self, percents: Sequence[float]) -> list[float]:
        """Returns the same as `numpy.percentile`."""
        places = np.array(percents) / 100 * (self.size - 1)
        below, above = np.split(
            self.at(np.concatenate([np.floor(places), np.ceil(places)]).astype(int)).astype(float), 2
        )
        return (below + (above - below) * (places % 1)).tolist()


@dataclass(frozen=True)
class SlideMap:
    layout: Layout
    entry: Entry

    def scores(self) -> np.ndarray:
        return np.load(self.entry.path / MAP_FILE)

    def scored(self, region: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores, and the part of the region that has a score."""
        scores = self.scores()
        return scores, self.layout.region(region) & ~np.isnan(scores)

    @property
    def key(self) -> tuple[object, ...]:
        """Covers all that its counts depend on."""
        slide = self.layout.slide
        return self.entry.key, self.layout.entry.key, slide.name, slide.case, slide.truth.clean

    @property
    def memory_mb(self) -> float:
        return prod(self.layout.slide.pixels.slide.grid) * 50e-6


@dataclass(frozen=True)
class FoldEvaluation(EntryTask):
    """Counts one fold. Its counts and flags can be read once it is done."""

    fold: str
    maps: tuple[SlideMap, ...]
    stage = "Counting"
    output: Output

    @classmethod
    def of(cls, fold: str, maps: Sequence[SlideMap], output: Output, cache: Cache) -> "FoldEvaluation":
        return cls(cache.entry("counts", fold, output, [each.key for each in maps]), fold, tuple(maps), output)

    @property
    def memory_mb(self) -> float:
        return max(each.memory_mb for each in self.maps)

    def records(self) -> tuple[FoldRule, list[SlideCounts], Cost]:
        facts = self.entry.facts
        return FoldRule(**facts["rule"]), [SlideCounts(**slide) for slide in facts["slides"]], Cost(**facts["cost"])

    def flags(self, name: str) -> np.ndarray:
        """Returns a slide's flags in the primary region."""
        index = [each.layout.slide.name for each in self.maps].index(name)
        with np.load(self.entry.path / f"{index}.npz") as arrays:
            return arrays["flags"]

    def make(self, draft: Draft, context: TaskContext) -> None:
        bounds: dict[Region, tuple[float, float]] = {}
        thresholds: list[float] = []
        curves: Sequence[CurveCounts | None] = [None] * len(self.maps)
        if self.output == "scores":
            bounds = {region: found for region in REGIONS if (found := self._percentiles(region, draft.path))}
            low, high = self._percentiles(EITHER, draft.path) or (0.0, 0.0)
            unit = threshold.unit_of(low, high)
            with tempfile.TemporaryDirectory(dir=draft.path) as spill:
                raised, curves = count_curves(self._smoothed_by_class(low, unit), Path(spill))
            thresholds = (raised.astype(float) * unit + low).tolist()
        slides = [
            self._count(each, bounds, curve, draft.path / f"{index}.npz").model_dump()
            for index, (each, curve) in enumerate(zip(self.maps, curves, strict=True))
        ]
        rule = FoldRule(name=self.fold, percentiles=bounds, thresholds=thresholds)
        cost = Cost.total(each.entry.facts.get("cost", {}) for each in self.maps).model_dump()
        draft.facts.update(rule=rule.model_dump(), slides=slides, cost=cost)

    def _percentiles(self, region: str, folder: Path) -> tuple[float, float] | None:
        with tempfile.TemporaryDirectory(dir=folder) as spill:
            ranked = SortedValues(Path(spill))
            for each in self.maps:
                scores, cells = each.scored(region)
                ranked.add(scores[cells])
            if not ranked.size:
                return None
            low, high = ranked.percentiles(PERCENTILES)
        return low, high

    def _smoothed_by_class(self, low: float, unit: float) -> Iterator[dict[str, np.ndarray]]:
        for each in self.maps:
            scores, cells = each.scored(EITHER)
            truth = each.layout.slide.truth
            values, labels = threshold.smoothed(scores, cells, low, unit)[cells], truth.labels()[cells]
            yield {name: values[labels == label] for label, name in enumerate(truth.classes) if name != IGNORE}

    def _count(
        self, each: SlideMap, bounds: dict[Region, tuple[float, float]], curve: CurveCounts | None, flags_file: Path
    ) -> SlideCounts:
        layout, slide = each.layout, each.layout.slide
        labels = slide.truth.labels()

        def by_class(cells: np.ndarray) -> dict[str, int]:
            counts = np.bincount(labels[cells], minlength=len(slide.truth.classes)).tolist()
            return {name: count for name, count in zip(slide.truth.classes, counts, strict=True) if name != IGNORE}

        regions = {}
        for region in REGIONS:
            scores, cells = each.scored(region)
            if self.output == "mask":
                flags = cells & (scores >= 0.5)
            else:
                flags = threshold.flags(scores, cells, *bounds[region]) if cells.any() else cells
            regions[region] = RegionCounts(cells=by_class(cells), flagged=by_class(flags))
            if region == PRIMARY_REGION:
                np.savez_compressed(flags_file, flags=flags)
        point = None
        if self.output == "mask":
            scores, cells = each.scored(EITHER)
            point = RegionCounts(cells=by_class(cells), flagged=by_class(cells & (scores >= 0.5)))
        unscored = np.isnan(scores) & (layout.region(EITHER) | layout.region("annotator"))
        return SlideCounts(
            name=slide.name,
            case=slide.case,
            fold=slide.fold,
            clean=slide.truth.clean,
            windows=len(layout.windows),
            unscored_cells=int(np.count_nonzero(unscored)),
            regions=regions,
            curve=curve,
            point=point,
        )


# Thresholds sit at these shares of the unannotated cells, dense in the tail, and at even shares of the annotated.
_FALSE_POSITIVE_RATES = np.concatenate([OPERATING_FP, np.linspace(1, 0.08, 24), np.geomspace(0.065, 1e-4, 18)])
_SENSITIVITIES = np.linspace(0.98, 0.02, 17)
_TIE_SHARE = 0.002


def count_curves(slides: Iterable[dict[str, np.ndarray]], folder: Path) -> tuple[np.ndarray, list[CurveCounts]]:
    """Returns about 64 falling thresholds, and each slide's counts. A slide is given as float32 values by class."""
    negatives, positives = SortedValues(folder), SortedValues(folder)
    runs = [
        {name: (negatives if name == UNANNOTATED else positives).add(values) for name, values in slide.items()}
        for slide in slides
    ]
    marks = [np.empty(0, np.float32)]
    for side, shares in ((negatives, _FALSE_POSITIVE_RATES), (positives, _SENSITIVITIES)):
        if side.size:
            cuts = side.at(np.maximum(side.size - 1 - (shares * side.size).astype(int), 0)).astype(np.float32)
            marks.append(roc.around_ties(cuts, side.at_or_above, _TIE_SHARE * side.size, np.isin(shares, OPERATING_FP)))
    thresholds = np.unique(np.concatenate(marks))[::-1]
    return thresholds, [
        CurveCounts(
            cells={name: len(run) for name, run in slide.items()},
            at_or_above={name: run.at_or_above(thresholds).tolist() for name, run in slide.items()},
        )
        for slide in runs
    ]
