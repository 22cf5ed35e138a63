"""Counts one fold's maps against the truth, with one slide in memory at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import chain
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps import threshold
from cleanslide.artifact.maps.curves import SortedValues, count_curves
from cleanslide.artifact.maps.scoring import MAP_FILE, TYPES_FILE
from cleanslide.artifact.metrics import RANKING_FP
from cleanslide.artifact.pools.layout import CLEAR, RANKED, Layout
from cleanslide.artifact.protocol import PERCENTILES, PRIMARY_REGION, REGIONS, Region
from cleanslide.artifact.slide_counts import (
    ClearCounts,
    CurveCounts,
    FoldCurves,
    FoldRule,
    RegionCounts,
    SlideCounts,
    fold_curves,
)
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import IGNORE, UNANNOTATED, Output
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.results import roc
from cleanslide.runtime.calls import Cost
from cleanslide.runtime.manifest import Manifest


@dataclass(frozen=True)
class SlideMap:
    layout: Layout
    entry: Entry

    def scores(self) -> np.ndarray:
        return np.load(self.entry.path / MAP_FILE)

    @property
    def file(self) -> Path:
        """The maps by type if there are several, or else the one map."""
        return typed if (typed := self.entry.path / TYPES_FILE).exists() else self.entry.path / MAP_FILE

    def by_type(self) -> np.ndarray:
        """Returns (types, rows, columns), mapped from the file."""
        maps = np.load(self.file, mmap_mode="r")
        return maps.reshape(-1, *maps.shape[-2:])

    def scored(self, region: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores, and the part of the region that has a score."""
        scores = self.scores()
        return scores, self.layout.region(region) & ~np.isnan(scores)

    def ranked(self, blur: tuple[float, float] | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores and the ranked cells. `blur` holds the fill and the unit of the paper's blur."""
        scores, cells = self.scored(RANKED)
        return threshold.smoothed(scores, cells, *blur) if blur else scores, cells

    @property
    def key(self) -> tuple[object, ...]:
        """Covers all that its counts depend on."""
        slide = self.layout.slide
        strengths = slide.strengths and slide.strengths.entry.key
        return self.entry.key, self.layout.entry.key, slide.name, slide.case, slide.truth.clean, strengths

    @property
    def memory_mb(self) -> float:
        return prod(self.layout.slide.pixels.slide.grid) * 50e-6


@dataclass(frozen=True)
class Declared:
    """What a detector says of its maps."""

    output: Output
    classes: tuple[str, ...] = ()
    threshold: float | None = None

    @classmethod
    def of(cls, detector: Manifest) -> "Declared":
        return cls(detector.output, tuple(detector.classes), detector.threshold)

    @property
    def cut(self) -> float | None:
        """Its own operating point, if it has one."""
        return 0.5 if self.output == "mask" else self.threshold


@dataclass(frozen=True)
class FoldEvaluation(EntryTask):
    """Counts one fold. Its counts and flags can be read once it is done."""

    fold: str
    maps: tuple[SlideMap, ...]
    stage = "Counting"
    declared: Declared

    @classmethod
    def of(cls, fold: str, maps: Sequence[SlideMap], declared: Declared, cache: Cache) -> "FoldEvaluation":
        entry = cache.entry("counts", fold, astuple(declared), [each.key for each in maps])
        return cls(entry, fold, tuple(maps), declared)

    @property
    def output(self) -> Output:
        return self.declared.output

    @property
    def memory_mb(self) -> float:
        return max(each.memory_mb for each in self.maps)

    def records(self) -> tuple[FoldRule, list[SlideCounts], Cost]:
        facts = self.entry.facts
        return FoldRule(**facts["rule"]), [SlideCounts(**slide) for slide in facts["slides"]], Cost(**facts["cost"])

    def flags(self, name: str) -> np.ndarray:
        """Returns what a slide's picture shows: the paper's flags, or those at the declared cut or else at 5% FP."""
        index = [each.layout.slide.name for each in self.maps].index(name)
        with np.load(self.entry.path / f"{index}.npz") as arrays:
            return arrays["flags"]

    @property
    def _is_paper(self) -> bool:
        return self.maps[0].layout.protocol == "paper"

    def make(self, draft: Draft, context: TaskContext) -> None:
        bounds: dict[Region, tuple[float, float]] = {}
        cuts, blur = np.array([0.5]), None
        curves: Sequence[CurveCounts | None] = [None] * len(self.maps)
        if self.output == "scores":
            bounds = {region: found for region in REGIONS if (found := self._percentiles(region, draft.path))}
            if self._is_paper:
                low, high = self._percentiles(RANKED, draft.path) or (0.0, 0.0)
                blur = low, threshold.unit_of(low, high)
            with tempfile.TemporaryDirectory(dir=draft.path) as spill:
                cuts, curves = count_curves(self._by_class(blur), Path(spill), by_type=not self._is_paper)
        files = [draft.path / f"{index}.npz" for index in range(len(self.maps))]
        slides = [
            self._count(each, bounds, curve, _part_steps(each, blur, cuts), file)
            for each, curve, file in zip(self.maps, curves, files, strict=True)
        ]
        if not self._is_paper:
            cut = self._cut(slides, cuts, lambda fold: fold.step_at(RANKING_FP))
            for each, file in zip(self.maps, files, strict=True):
                scores, cells = each.scored(RANKED)
                np.savez_compressed(file, flags=cells & (scores >= cut))
        if self.declared.classes:
            cut = self._cut(slides, cuts, lambda fold: fold.best_step(self.declared.classes))
            blurred = blur if self.declared.cut is None else None
            slides = [
                slide.model_copy(update={"confusion": _confusion(each, self.declared.classes, blurred, cut)})
                for slide, each in zip(slides, self.maps, strict=True)
            ]
        thresholds = cuts.astype(float) * blur[1] + blur[0] if blur else cuts
        rule = FoldRule(name=self.fold, percentiles=bounds, thresholds=thresholds.tolist() if curves[0] else [])
        cost = Cost.total(each.entry.facts.get("cost", {}) for each in self.maps).model_dump()
        draft.facts.update(rule=rule.model_dump(), slides=[slide.model_dump() for slide in slides], cost=cost)

    def _cut(self, slides: Sequence[SlideCounts], cuts: np.ndarray, choose: Callable[[FoldCurves], int]) -> float:
        """Returns the detector's own threshold or, if it has none, the one at the step that `choose` picks."""
        if self.declared.cut is not None:
            return self.declared.cut
        return cuts[step - 1] if (step := choose(fold_curves(slides)[0])) else np.inf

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

    def _by_class(self, blur: tuple[float, float] | None) -> Iterator[dict[str, np.ndarray]]:
        for each in self.maps:
            (scores, cells), truth = each.ranked(blur), each.layout.slide.truth
            values, labels = scores[cells], truth.labels()[cells]
            yield {name: values[labels == label] for label, name in enumerate(truth.classes) if name != IGNORE}

    def _count(
        self,
        each: SlideMap,
        bounds: dict[Region, tuple[float, float]],
        curve: CurveCounts | None,
        parts: dict[str, list[int]],
        flags_file: Path,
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
                clear = layout.region(CLEAR)
                in_clear = by_class(flags & clear)[UNANNOTATED], by_class(cells & clear)[UNANNOTATED]
                if self._is_paper:
                    np.savez_compressed(flags_file, flags=flags)
        point = None
        if self.declared.cut is not None:
            scores, cells = each.scored(RANKED)
            point = RegionCounts(cells=by_class(cells), flagged=by_class(cells & (scores >= self.declared.cut)))
        unscored = np.isnan(scores) & (layout.region(RANKED) | layout.region("annotator"))
        clear_steps = parts.pop(CLEAR)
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
            clear=ClearCounts(cells=clear_steps[-1], at_or_above=clear_steps[:-1], rule=in_clear),
            annotated={name: count for name, count in by_class(labels > 0).items() if name != UNANNOTATED},
            by_strength=parts or None,
            cell_mm2=round(slide.pixels.slide.cell_mm2, 12),
        )


def _confusion(
    each: SlideMap, types: Sequence[str], blur: tuple[float, float] | None, cut: float
) -> dict[str, dict[str, int]]:
    """Counts the flagged cells by their class and by the type whose map is highest there."""
    (scores, cells), truth = each.ranked(blur), each.layout.slide.truth
    flagged = cells & (scores >= cut)
    pairs = truth.labels()[flagged].astype(int) * len(types) + each.by_type()[:, flagged].argmax(axis=0)
    counts = np.bincount(pairs, minlength=len(truth.classes) * len(types)).reshape(-1, len(types)).tolist()
    return {
        name: dict(zip(types, row, strict=True))
        for name, row in zip(truth.classes, counts, strict=True)
        if name != IGNORE
    }


def _part_steps(each: SlideMap, blur: tuple[float, float] | None, cuts: np.ndarray) -> dict[str, list[int]]:
    """Counts the cells at or above each cut, and then all: of unannotated clear space, and of each strength."""
    (scores, cells), slide = each.ranked(blur), each.layout.slide
    clear = CLEAR, each.layout.region(CLEAR) & (slide.truth.labels() == 0)
    parts = chain([clear], slide.strengths.parts(slide.truth) if slide.strengths else ())
    ranked = ((name, np.sort(scores[cells & part])) for name, part in parts)
    return {name: [*roc.at_or_above(values, cuts).tolist(), len(values)] for name, values in ranked}
