"""What a track adds to a board. Ranks, formats and pages are the same for every track."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cleanslide.results.compare import Conclusion
from cleanslide.results.metrics import MetricTable

if TYPE_CHECKING:
    from cleanslide.reports.collection import Collection
    from cleanslide.reports.overlays import Overlays, WorstSlide
    from cleanslide.reports.plots import Plot
    from cleanslide.reports.standings import BoardEntry, Standings
    from cleanslide.results.table import Table


class View(ABC):
    metrics: ClassVar[MetricTable]
    ranked_by: ClassVar[str]
    plots_title: ClassVar[str]
    picture_key: ClassVar[str]

    @abstractmethod
    def columns(self, standings: Standings) -> list[str]:
        """Returns the metrics of the main table, starting with the one that ranks."""

    @abstractmethod
    def how_ranked(self, standings: Standings) -> str: ...

    def remarks(self, standings: Standings) -> Iterator[str]:
        """Yields what a reader must know about the whole table."""
        return iter(())

    def is_external(self, study: Any, result: Any) -> bool:
        """Whether a result is on another data set than the study's main one."""
        return False

    def read_verdicts(self, file: Path) -> list[Any]:
        return []

    def part(self, result: Any) -> str:
        """Returns what sets a result's table apart from the others of its study and data set."""
        return ""

    @abstractmethod
    def design(self, standings: Standings) -> str:
        """Describes the slides and their split in a sentence or two."""

    @abstractmethod
    def details(self, standings: Standings) -> list[Table]: ...

    def overview(self, tables: Sequence[Standings]) -> list[Table]:
        """Returns tables that span all of a study's tables, for its front page."""
        return []

    def verdicts(self, collection: Collection, standings: Standings) -> tuple[list[Any], Table | None, list[str]]:
        """Returns the study's verdicts, a table of them, and notes on those that could not be made."""
        return [], None, []

    @abstractmethod
    def plots(self, standings: Standings) -> list[Plot | None]: ...

    def pair_cells(self, entry: BoardEntry) -> Iterator[tuple[str, str]]:
        """Yields the further rows that are shown when two entries are put side by side."""
        return iter(())

    @abstractmethod
    def pair_verdict(self, old: BoardEntry, new: BoardEntry, study: Any) -> Conclusion: ...

    @abstractmethod
    def facts(self, entry: BoardEntry) -> Mapping[str, str]: ...

    @abstractmethod
    def worst(self, entry: BoardEntry, overlays: Overlays) -> Iterator[WorstSlide]: ...
