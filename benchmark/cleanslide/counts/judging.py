"""Judges one fold's maps against the truth, one slide in memory at a time."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.counts.curve import count_curves
from cleanslide.counts.ranked import Ranked
from cleanslide.counts.records import CurveCounts, FoldRule, RegionCounts, SlideCounts
from cleanslide.detection.cost import combined
from cleanslide.maps import threshold
from cleanslide.maps.scoring import MAP_FILE
from cleanslide.pools.layout import EITHER, Layout
from cleanslide.protocol import IGNORE, PERCENTILES, PRIMARY_REGION, REGIONS, Output, Region


@dataclass(frozen=True)
class SlideMap:
    layout: Layout
    entry: Entry

    def scores(self) -> np.ndarray:
        return np.load(self.entry.path / MAP_FILE)

    def scored(self, region: str) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the part of the region that has them."""
        scores = self.scores()
        return scores, self.layout.region(region) & ~np.isnan(scores)


@dataclass(frozen=True)
class Judgement:
    """One fold's place in the cache. Its counts and flags can be asked for once it is made."""

    fold: str
    maps: tuple[SlideMap, ...]
    output: Output
    entry: Entry

    @classmethod
    def of(cls, fold: str, maps: Sequence[SlideMap], output: Output, cache: Cache) -> "Judgement":
        code = code_digest("counts", "maps/threshold.py", libraries=("opencv-python-headless", "scikit-image"))
        slides = [
            (each.entry.key, each.layout.entry.key, slide.name, slide.case, slide.truth.clean)
            for each, slide in ((each, each.layout.slide) for each in maps)
        ]
        return cls(fold, tuple(maps), output, cache.entry("counts", code, fold, output, slides))

    def records(self) -> tuple[FoldRule, list[SlideCounts], dict[str, Any]]:
        """The fold's rule, its slides' counts, and what its maps cost."""
        facts = self.entry.facts
        return FoldRule(**facts["rule"]), [SlideCounts(**slide) for slide in facts["slides"]], facts["cost"]

    def flags(self, name: str) -> np.ndarray:
        """In the primary region."""
        index = [each.layout.slide.name for each in self.maps].index(name)
        with np.load(self.entry.path / f"{index}.npz") as arrays:
            return arrays["flags"]

    def make(self, draft: Draft) -> None:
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
        cost = combined(facts["cost"] for each in self.maps if "cost" in (facts := each.entry.facts))
        draft.facts.update(rule=rule.model_dump(), slides=slides, cost=cost)

    def _percentiles(self, region: str, folder: Path) -> tuple[float, float] | None:
        with tempfile.TemporaryDirectory(dir=folder) as spill:
            ranked = Ranked(Path(spill))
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
