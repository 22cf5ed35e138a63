"""What every kind of criterion shares."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from cleanslide.artifact.criteria.arm import ArmResults
from cleanslide.userfiles import StrictModel

Outcome = Literal["met", "not met", "inconclusive", "contradicted", "undefined"]
Figures = dict[str, Any]
Finding = tuple[Outcome, str, Figures]  # An outcome, the sentence that explains it, and its figures.

SLACK = 1e-12  # A figure that is exactly on its bar meets it, however the division rounds.
NO_CLEAN_TISSUE = "No clean slide has tissue in the {region} region."


class BaseCriterion(StrictModel):
    vias: ClassVar[tuple[int, float]] = 0, 0  # The fewest and the most further arms that it takes.

    @abstractmethod
    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding: ...

    @abstractmethod
    def brief(self, figures: Figures) -> str:
        """Returns its main figures, for a cell of a table."""


def met_if(condition: bool) -> Outcome:
    return "met" if condition else "not met"


def ratio_of(before: float | None, after: float | None) -> float | None:
    return after / before if before and after is not None else None


def folds_needed(share: float, folds: int) -> int:
    return math.ceil(share * folds - SLACK)


def shown(value: float | None) -> str:
    return "infinity" if value is None else f"{value:.3f}"
