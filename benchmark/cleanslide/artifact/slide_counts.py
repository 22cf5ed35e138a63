"""The counts that a result stores for each slide, and which artifact types they allow to be ranked."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from cleanslide.artifact.protocol import MIN_CASE_CELLS, MIN_TYPE_CASES, MIN_TYPE_MM2, SENSITIVITY_REGION, Region
from cleanslide.data.constants import CELL_PX, MPP, OTHER, UNANNOTATED
from cleanslide.results.bootstrap import Count
from cleanslide.userfiles import StrictModel


class RegionCounts(StrictModel):
    """Cells by class. The class `unannotated` holds those outside the ground truth."""

    cells: dict[str, Count]
    flagged: dict[str, Count]

    @property
    def total(self) -> int:
        return sum(self.cells.values())

    @property
    def false_positives(self) -> int:
        return self.flagged.get(UNANNOTATED, 0)

    @property
    def total_flagged(self) -> int:
        return sum(self.flagged.values())

    @property
    def annotated(self) -> int:
        return self.total - self.cells.get(UNANNOTATED, 0)

    @property
    def true_positives(self) -> int:
        return self.total_flagged - self.false_positives


class CurveCounts(StrictModel):
    """The ranked cells, by class."""

    cells: dict[str, Count]
    at_or_above: dict[str, list[Count]] = Field(description="At each threshold of the slide's fold.")

    def is_possible(self, thresholds: int | None) -> bool:
        if UNANNOTATED not in self.cells or self.cells.keys() != self.at_or_above.keys():
            return False
        ladders = ([*counts, self.cells[name]] for name, counts in self.at_or_above.items())
        return all(len(ladder) - 1 == thresholds and ladder == sorted(ladder) for ladder in ladders)


class ClearCounts(StrictModel):
    """The unannotated cells that lie in clear-space tissue, such as fat."""

    cells: Count = Field(description="Among the ranked cells.")
    at_or_above: list[Count] = Field(description="At each threshold of the slide's fold, or at a mask's one.")
    rule: tuple[Count, Count] = Field(description="In the entropy region: flagged by the paper's rule, and all.")


class SlideCounts(StrictModel):
    name: str
    case: str
    fold: str
    clean: bool
    windows: Count
    unscored_cells: Count = Field(description="Cells of a region that the map left NaN. They are not counted.")
    regions: dict[Region, RegionCounts]
    curve: CurveCounts | None = Field(description="Null for a mask.")
    point: RegionCounts | None = Field(
        None, description="The flags of a mask or a declared threshold, on the ranked cells."
    )
    confusion: dict[str, dict[str, Count]] | None = Field(
        None, description="For maps by type: each class's flagged cells, by the type whose map is highest."
    )
    clear: ClearCounts | None = None
    annotated: dict[str, Count] | None = Field(None, description="All of its annotated cells, ranked or not.")
    by_strength: dict[Annotated[str, Field(pattern=r"^.+@\d+(\.\d+)?$")], list[Count]] | None = Field(
        None, description="For injected artifacts, as in `fold@0.25`: the ranked cells at each threshold, and then all."
    )
    cell_mm2: float = Field((CELL_PX * MPP / 1000) ** 2, gt=0)

    @property
    def ranked(self) -> dict[str, int]:
        """The ranked cells of each class."""
        return counts.cells if (counts := self.curve or self.point) else {}

    @property
    def steps(self) -> dict[str, list[int]]:
        """For each class: 0, its ranked cells at or above each threshold, and all of them."""
        if self.curve:
            return {name: [0, *self.curve.at_or_above[name], cells] for name, cells in self.ranked.items()}
        flagged = self.point.flagged if self.point else {}
        return {name: [0, flagged.get(name, 0), cells] for name, cells in self.ranked.items()}


class FoldRule(StrictModel):
    name: str
    percentiles: dict[Region, tuple[float, float]] = Field(description="P65 and P75 of the raw scores.")
    thresholds: list[float] = Field(description="Falling. Under the paper's protocol, they are of the blurred scores.")


def artifact_types(slides: Sequence[SlideCounts]) -> list[str]:
    return sorted({name for slide in slides for name in slide.regions[SENSITIVITY_REGION].cells} - {UNANNOTATED, OTHER})


def strength_parts(slides: Sequence[SlideCounts]) -> list[str]:
    """Returns names such as `fold@0.25`, by type and then from the faintest."""
    names = {name for slide in slides for name in slide.by_strength or ()}
    return sorted(names, key=lambda name: (name.rpartition("@")[0], float(name.rpartition("@")[2])))


def ranked_mm2(slides: Sequence[SlideCounts], name: str) -> float:
    return round(sum(slide.ranked.get(name, 0) * slide.cell_mm2 for slide in slides), 9)


def ranked_types(slides: Sequence[SlideCounts]) -> list[str]:
    """Returns the types that have enough cells, in enough cases, for the standard protocol to rank them."""

    def cases(name: str) -> int:
        cells = Counter[str]()
        for slide in slides:
            cells[slide.case] += slide.ranked.get(name, 0)
        return sum(count >= MIN_CASE_CELLS for count in cells.values())

    types = artifact_types(slides)
    return [name for name in types if ranked_mm2(slides, name) >= MIN_TYPE_MM2 and cases(name) >= MIN_TYPE_CASES]


@dataclass(frozen=True)
class FoldCurves:
    """Each array has one row a slide, which rises from no cells to all. A mask has one step between the two."""

    name: str
    members: list[int]  # Where its slides are in the list that it was made from.
    counts: dict[str, np.ndarray]  # By class.
    clear: np.ndarray  # The unannotated cells in clear-space tissue.
    by_strength: dict[str, np.ndarray]  # Parts of the classes.

    def of(self, classes: Collection[str]) -> np.ndarray:
        known = self.by_strength | self.counts
        return sum((known[name] for name in classes if name in known), 0 * self.counts[UNANNOTATED])

    def best_step(self, types: Collection[str]) -> int:
        """Returns the threshold with the best Dice for these types, or 0, which flags nothing, if it has none."""
        false, found = (self.of(names).sum(axis=0) for names in ([UNANNOTATED], types))
        return int(np.argmax(found[:-1] / np.maximum(1, false[:-1] + found[:-1] + found[-1])))

    def step_at(self, rate: float) -> int:
        """Returns the last column at which at most this share of the unannotated cells is flagged."""
        false = self.counts[UNANNOTATED].sum(axis=0)
        return int(np.count_nonzero(false[:-1] <= rate * false[-1])) - 1


def fold_curves(slides: Sequence[SlideCounts]) -> list[FoldCurves]:
    folds, every = [], {index: steps for index, slide in enumerate(slides) if (steps := slide.steps)}
    for fold in sorted({slides[index].fold for index in every}):
        curves = {index: steps for index, steps in every.items() if slides[index].fold == fold}
        shape = len(curves), len(next(iter(curves.values()))[UNANNOTATED])
        counts, clear = {name: np.zeros(shape) for steps in curves.values() for name in steps}, np.zeros(shape)
        graded: dict[str, np.ndarray] = {}
        for row, (index, steps) in enumerate(curves.items()):
            for name, cells in (slides[index].by_strength or {}).items():
                graded.setdefault(name, np.zeros(shape))[row, 1:] = cells
            for name, cells in steps.items():
                counts[name][row] = cells
            if found := slides[index].clear:
                clear[row] = [0, *found.at_or_above, found.cells]
        folds.append(FoldCurves(fold, [*curves], counts, clear, graded))
    return folds
