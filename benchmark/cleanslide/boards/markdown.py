"""The leaderboard and the verdicts as Markdown."""

import re
from collections.abc import Sequence

from cleanslide.boards import tables
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import Table
from cleanslide.verdicts.verdict import Verdict


def escape(text: str) -> str:
    """Users' text stays text."""
    return re.sub(r"[\\`*_\[\]<>|&~$#@]", r"\\\g<0>", " ".join(text.split()))


def table_text(table: Table) -> str:
    lines = [map(escape, table.header), ["---"] * len(table.header), *(map(escape, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + (
        f"\n\n{escape(table.note)}" if table.note else ""
    )


def table_section(table: Table) -> str:
    return f"## {escape(table.title)}\n\n{table_text(table)}"


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def document(*blocks: str | None) -> bytes:
    return ("\n\n".join(filter(None, blocks)) + "\n").encode(errors="replace")


def leaderboard(standings: Standings, more: Sequence[Table]) -> bytes:
    dataset = standings.first.dataset
    warning = tables.ORIGINS.get(dataset.origin, "").replace(dataset.origin, f"**{dataset.origin}**")
    return document(
        f"# Leaderboard: {escape(standings.title)}",
        warning,
        table_text(tables.headline(standings)),
        escape(tables.terms(standings)),
        bullets(tables.remarks(standings)),
        *map(table_section, more),
    )


def verdicts_page(verdicts: Sequence[Verdict], summaries: Sequence[Table] = ()) -> bytes:
    labels = ", ".join(dict.fromkeys(verdict.dataset.label for verdict in verdicts))
    return document(
        f"# Verdicts: {escape(labels)}",
        *map(table_section, summaries),
        "## In full" if summaries else None,
        *(f"**{escape(verdict.summary)}**\n\n{bullets(verdict.lines())}" for verdict in verdicts),
    )
