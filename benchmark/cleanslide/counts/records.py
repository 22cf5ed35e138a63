"""The counts as a result stores them."""

from typing import Annotated

from pydantic import Field

from cleanslide.protocol import UNANNOTATED, Region
from cleanslide.userfiles import Strict

OPERATING_FP = (0.01, 0.05)

Count = Annotated[int, Field(ge=0, le=2**53)]


class RegionCounts(Strict):
    """Cells by class. The class `unannotated` holds those outside the ground truth."""

    cells: dict[str, Count]
    flagged: dict[str, Count]

    @property
    def total(self) -> int:
        return sum(self.cells.values())

    @property
    def false_positives(self) -> int:
        return self.flagged.get(UNANNOTATED, 0)


class CurveCounts(Strict):
    """Covered cells that either tissue method accepts, by class."""

    cells: dict[str, Count]
    at_or_above: dict[str, list[Count]] = Field(description="At each threshold of the slide's fold.")

    def is_possible(self, thresholds: int | None) -> bool:
        if UNANNOTATED not in self.cells or self.cells.keys() != self.at_or_above.keys():
            return False
        ladders = ([*counts, self.cells[name]] for name, counts in self.at_or_above.items())
        return all(len(ladder) - 1 == thresholds and ladder == sorted(ladder) for ladder in ladders)


class SlideCounts(Strict):
    name: str
    case: str
    fold: str
    clean: bool
    windows: Count
    unscored_cells: Count = Field(description="Cells of a region that the map left NaN. They are not counted.")
    regions: dict[Region, RegionCounts]
    curve: CurveCounts | None = Field(description="Null for a mask.")
    point: RegionCounts | None = Field(None, description="For a mask: its flags on the cells that a curve has.")


class FoldRule(Strict):
    name: str
    percentiles: dict[Region, tuple[float, float]] = Field(description="P65 and P75 of the raw scores.")
    thresholds: list[float] = Field(description="Falling, on the blurred scores.")
