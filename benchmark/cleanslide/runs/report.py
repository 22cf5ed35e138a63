"""What a run hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cleanslide.boards.standings import Standings
from cleanslide.boards.table import Table
from cleanslide.metrics.files import AnyResult
from cleanslide.metrics.frame import load_results
from cleanslide.verdicts.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Report:
    out: Path
    results: list[AnyResult] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # Why each arm and seed that has no result has none.
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)  # Named verdicts, and figures beside published ones.
    standings: list[Standings] = field(default_factory=list)  # With what was in the folder before.
    written: dict[str, Path] = field(default_factory=dict)

    def frame(self) -> "pd.DataFrame":
        return load_results(self.results)


class RunFailed(Exception):
    """Some arms failed. The others were finished and written, and are in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        goals_of: dict[str, list[str]] = {}
        for goal, cause in self.report.failures.items():
            goals_of.setdefault(cause, []).append(goal)
        return "\n".join(f"No result for {'; '.join(goals)}: {cause}" for cause, goals in goals_of.items())
