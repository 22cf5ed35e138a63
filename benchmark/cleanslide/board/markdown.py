"""The leaderboard and the verdicts as Markdown."""

import re
from collections.abc import Sequence

from cleanslide.board.table import Table, by_type, entries, headline, remarks
from cleanslide.metrics.result import Result
from cleanslide.verdicts.verdict import Verdict

_ORIGINS = {
    "synthetic": "These slides are **synthetic**. The figures do not show how a detector does on real tissue.",
    "injected": "The artifacts on these slides are **injected**, not real.",
}


def escape(text: str) -> str:
    """Users' text stays text."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def _table(table: Table) -> str:
    lines = [map(escape, table.header), ["---"] * len(table.header), *(map(escape, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def table_section(table: Table) -> str:
    return f"## {escape(table.title)}\n\n{_table(table)}"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def leaderboard(results: Sequence[Result]) -> str:
    """Of results that share a data set and a protocol."""
    first = results[0]
    clean = sum(slide.clean for slide in first.slides)
    fit_on = next((result.pool.dataset for result in results if result.pool.dataset), None)
    design = f"Fitted on {escape(fit_on.label)}" if fit_on else f"Folds: {len(first.folds)}"
    details = [
        by_type(results, "sensitivity_at_5pct_fp", "Sensitivity at 5% FP"),
        by_type(results, "sensitivity", "Sensitivity under the threshold rule"),
        by_type(results, "auroc_by_class", "AUROC"),
        entries(results),
    ]
    blocks = [
        f"# Leaderboard: {escape(first.dataset.label)}",
        _ORIGINS.get(first.dataset.origin),
        _table(headline(results, intervals=True)),
        "Ranked by sensitivity at 5% false positives, averaged over artifact types. Clean FP is the share of "
        "the entropy region that the threshold rule flags on clean slides: lower is better. "
        "Brackets hold 95% intervals over cases.",
        f"Slides: {len(first.slides)}. Clean slides: {clean}. {design}. "
        f"Data set `{escape(first.dataset.digest[:12])}`, protocol `{escape(first.protocol.digest[:12])}`.",
        _bullets(remarks(results)),
        *map(table_section, details),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def verdicts_page(verdicts: Sequence[Verdict], tables: Sequence[Table] = ()) -> str:
    blocks = [f"**{escape(verdict.summary)}**\n\n{_bullets(verdict.lines())}" for verdict in verdicts]
    labels = ", ".join(dict.fromkeys(verdict.dataset.label for verdict in verdicts))
    sections = [*map(table_section, tables), *(["## In full"] if tables else [])]
    return "\n\n".join([f"# Verdicts: {escape(labels)}", *sections, *blocks]) + "\n"
