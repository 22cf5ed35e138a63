"""A study's named verdicts as one table, and its figures beside those that were published."""

from collections.abc import Sequence

from cleanslide.boards.table import UNDEFINED, Table
from cleanslide.metrics.result import Result
from cleanslide.verdicts.design import Published
from cleanslide.verdicts.verdict import Tested, Verdict


def questions(verdicts: Sequence[Verdict], every: bool = False) -> Table | None:
    """Of the named ones, or of `every` one."""
    chosen = [verdict for verdict in verdicts if verdict.name or every]
    columns = {
        "Question": [each.name or f"{each.candidate.arm} against {each.baseline.arm}" for each in chosen],
        "Here": ["; ".join(_brief(tested, len(each.criteria) > 1) for tested in each.criteria) for each in chosen],
        "Outcome": [each.answer if each.name else each.outcome for each in chosen],
        "By our stricter rule": [each.strict.outcome if each.strict else "" for each in chosen],
        "Published": [each.published or "" for each in chosen],
    }
    kept = {title: cells for title, cells in columns.items() if any(cells)}
    rows = [[cell or UNDEFINED for cell in row] for row in zip(*kept.values(), strict=True)]
    return Table("Criteria and outcomes", [*kept], rows) if rows else None


def _brief(tested: Tested, named: bool) -> str:
    figures = (tested.criterion.brief(tested.figures) if tested.figures else "") or UNDEFINED
    return f"{tested.name} {figures}" if named else figures


def beside_published(results: Sequence[Result], published: Published | None) -> Table | None:
    rows = []
    for theirs in published.results if published else ():
        ours = next((each for each in results if (each.arm, each.seed) == (theirs.arm, theirs.seed)), None)
        for name, value in theirs.metrics.items() if ours else ():
            found = ours and ours.metrics.by_name().get(name)
            here = f"{found.value:.4f}" if found and found.value is not None else UNDEFINED
            rows.append([theirs.arm, str(theirs.seed), name, here, f"{value:.4f}"])
    if not published or not rows:
        return None
    return Table(f"Beside {published.source}", ["Arm", "Seed", "Metric", "Here", "Published"], rows)
