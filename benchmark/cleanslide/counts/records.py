"""The counts as a result stores them."""

from pydantic import Field, NonNegativeInt

from cleanslide.protocol import UNANNOTATED, Region
from cleanslide.userfiles import Strict

OPERATING_FP = (0.01, 0.05)


class RegionCounts(Strict):
    """Cells by class. The class `unannotated` holds those outside the ground truth."""

    cells: dict[str, NonNegativeInt]
    flagged: dict[str, NonNegativeInt]

    @property
    def total(self) -> int:
        return sum(self.cells.values())

    @property
    def false_positives(self) -> int:
        return self.flagged.get(UNANNOTATED, 0)


class CurveCounts(Strict):
    """Covered cells that either tissue method accepts, by class."""

    cells: dict[str, NonNegativeInt]
    at_or_above: dict[str, list[NonNegativeInt]] = Field(description="At each threshold of the slide's fold.")


class SlideCounts(Strict):
    name: str
    case: str
    fold: str
    clean: bool
    windows: NonNegativeInt
    unscored_cells: NonNegativeInt = Field(description="Cells of a region that the map left NaN. They are not counted.")
    regions: dict[Region, RegionCounts]
    curve: CurveCounts | None = Field(description="Null for a mask.")


class FoldRule(Strict):
    name: str
    percentiles: dict[Region, tuple[float, float]] = Field(description="P65 and P75 of the raw scores.")
    thresholds: list[float] = Field(description="Falling, on the blurred scores.")
