"""A leaderboard as Markdown, CSV and LaTeX. The LaTeX needs `booktabs`, and shrinks wide tables with `graphicx`."""

from collections.abc import Sequence
from typing import Any

from cleanslide.data.datasets.slide_list import table_bytes
from cleanslide.reports import tables
from cleanslide.reports.standings import BoardEntry, Rank, Standings
from cleanslide.results.table import UNDEFINED, Table, bullets, document, escape, table_section, table_text

_AS_TEXT = "'"


def spreadsheet(standings: Standings) -> bytes:
    stated = (name for entry in standings.entries for name in entry.first.metrics.by_name())
    metrics = list(dict.fromkeys([*standings.columns, *stated]))
    return table_bytes([_row(entry, standings.ranks.get(entry), metrics) for entry in standings.entries], _AS_TEXT)


def plain_spreadsheet(table: Table) -> bytes:
    rows = ([cell if cell != UNDEFINED else "" for cell in row] for row in table.rows)
    return table_bytes([dict(zip(table.header, row, strict=True)) | {"Note": table.note} for row in rows], _AS_TEXT)


def _row(entry: BoardEntry, rank: Rank | None, metrics: list[str]) -> dict[str, str]:
    first, (low, high) = entry.first, (rank and rank.interval) or (None, None)
    cells: dict[str, object] = {
        "rank": rank and rank.place,
        "rank.low": low,
        "rank.high": high,
        "tied_with": tables.ties(rank),
        "arm": entry.name,
        "seeds": entry.seeds,
        "detector": first.detector.label,
        "output": first.detector.output,
        **first.traits,
        **({"learning": first.learning} if first.learning else {}),
        "run_as": entry.run_as,
        "verified": entry.verified,
        "development_tier": bool(entry.overlap),
        "incomplete": entry.incomplete,
        "dataset": first.dataset.name,
        "origin": first.dataset.origin,
        "model_labelled": first.dataset.model_labelled,
    }
    for name in metrics:
        found = None if entry.incomplete else entry.estimates.get(name)
        cells |= {name + end: found and getattr(found, end[1:] or "value") for end in ("", ".low", ".high", ".n")}
        spread = (found and entry.spread(name)) or (None, None)
        cells |= dict(zip((f"{name}.seed_min", f"{name}.seed_max"), spread, strict=True))
    cells |= {f"{part}.digest": getattr(first, part).digest for part in ("dataset", "protocol", "detector")}
    return {
        name: "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)
        for name, value in cells.items()
    }


_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # After a row's end, or as part of a ligature.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _escape(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split()))).translate(_ESCAPES).replace("--", "-{}-")


def latex(tables: Sequence[Table]) -> bytes:
    return "\n".join(map(_float, tables)).encode(errors="replace")


def _float(table: Table) -> str:
    header, *rows = (" & ".join(map(_escape, cells)) + r" \\" for cells in (table.header, *table.rows))
    lines = [
        r"\begin{table}\centering\footnotesize",
        rf"\caption{{{_escape(f'{table.title}. {table.note}')}}}",
        r"\setbox8=\hbox{%",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\ifdefined\resizebox\ifdim\wd8>\linewidth\setbox8=\hbox{\resizebox{\linewidth}{!}{\copy8}}\fi\fi",
        r"\leavevmode\box8",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def leaderboard(standings: Standings, more: Sequence[Table]) -> bytes:
    dataset = standings.first.dataset
    warning = tables.ORIGINS.get(dataset.origin, "").replace(dataset.origin, f"**{dataset.origin}**")
    return document(
        f"# Leaderboard: {escape(standings.title)}",
        warning,
        table_text(tables.headline(standings)),
        escape(tables.setup_line(standings)),
        bullets(tables.remarks(standings)),
        *map(table_section, more),
    )


def verdicts_page(verdicts: Sequence[Any], summaries: Sequence[Table] = ()) -> bytes:
    labels = ", ".join(dict.fromkeys(verdict.dataset.label for verdict in verdicts))
    return document(
        f"# Verdicts: {escape(labels)}",
        *map(table_section, summaries),
        "## In full" if summaries else None,
        *(f"**{escape(verdict.summary)}**\n\n{bullets(verdict.lines())}" for verdict in verdicts),
    )
