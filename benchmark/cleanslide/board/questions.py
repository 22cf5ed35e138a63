"""A study's named verdicts as one table, and its figures beside those that were published."""

from collections.abc import Sequence

from cleanslide.board.table import UNDEFINED, Table
from cleanslide.metrics.result import Result
from cleanslide.verdicts.study import Published
from cleanslide.verdicts.verdict import Verdict


def questions(verdicts: Sequence[Verdict]) -> Table | None:
    named = [verdict for verdict in verdicts if verdict.name]
    rows = [
        [
            str(verdict.name),
            "; ".join(each.criterion.brief(each.figures) if each.figures else UNDEFINED for each in verdict.criteria),
            verdict.answer,
            *([verdict.published or UNDEFINED] if any(each.published for each in named) else []),
        ]
        for verdict in named
    ]
    return Table("Criteria", ["Question", "Here", "Outcome", "Published"][: len(rows[0])], rows) if rows else None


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
