"""A table as rows of text, and how it is written as Markdown."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

UNDEFINED = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def number(value: float | None, places: int = 3) -> str:
    return UNDEFINED if value is None or value != value else f"{value:.{places}f}"


def places_for(test: Callable[..., object], *values: float, least: int = 3) -> int:
    """Returns the fewest decimal places at which `test` says the same of the rounded values as of the exact ones."""
    exact = test(*values)
    return next((n for n in range(least, 15) if test(*(round(value, n) for value in values)) == exact), 15)


def escape(text: str) -> str:
    """Escapes Markdown, so that users' text stays text."""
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
