"""What a task adds to a board. Ranks, formats and pages are the same for all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from cleanslide.boards.collection import Collection
    from cleanslide.boards.entries import Entry
    from cleanslide.boards.plots import Plot
    from cleanslide.boards.standings import Standings
    from cleanslide.boards.table import Table
    from cleanslide.boards.worst import Failing, Overlays
    from cleanslide.verdicts.verdict import Verdict


class View(ABC):
    headline: ClassVar[dict[str, str]]  # The main table's metrics and their titles. The first ranks.
    how_ranked: ClassVar[str]
    counted: ClassVar[dict[str, str]]  # Metrics whose number of cases is worth a remark, and what they stand for.
    plots_title: ClassVar[str]
    picture_key: ClassVar[str]

    @property
    def ranked_by(self) -> str:
        return next(iter(self.headline))

    def part(self, result: Any) -> str:
        """What sets a table apart from the others of its study and data set."""
        return ""

    @abstractmethod
    def design(self, standings: Standings) -> str: ...

    @abstractmethod
    def details(self, standings: Standings) -> list[Table]: ...

    def overview(self, tables: Sequence[Standings]) -> list[Table]:
        """Across a study's tables, for its front page."""
        return []

    def verdicts(self, collection: Collection, standings: Standings) -> tuple[list[Verdict], list[str]]:
        """The study's own, and why any are missing."""
        return [], []

    @abstractmethod
    def plots(self, standings: Standings) -> list[Plot | None]: ...

    def pair_cells(self, entry: Entry) -> Iterator[tuple[str, str]]:
        """What two entries side by side show, after the headline."""
        return iter(())

    @abstractmethod
    def pair_verdict(self, old: Entry, new: Entry, study: Any) -> list[str]: ...

    @abstractmethod
    def facts(self, entry: Entry) -> Mapping[str, str]: ...

    @abstractmethod
    def worst(self, entry: Entry, overlays: Overlays) -> Iterator[Failing]: ...
