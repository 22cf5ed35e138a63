"""A table, as rows of text."""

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
