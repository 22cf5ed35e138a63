"""A leaderboard as CSV: a row an entry, and a column a number."""

from cleanslide.boards.entries import Entry
from cleanslide.boards.standings import Rank, Standings
from cleanslide.boards.table import UNDEFINED, Table
from cleanslide.boards.tables import ties
from cleanslide.slides.table import table_bytes

_AS_TEXT = "'"


def spreadsheet(standings: Standings) -> bytes:
    headline = [*standings.view.headline]
    metrics = list(
        dict.fromkeys([*headline, *(name for entry in standings.entries for name in entry.first.metrics.by_name())])
    )
    return table_bytes(
        [_row(entry, standings.ranks.get(entry), metrics, headline) for entry in standings.entries], _AS_TEXT
    )


def plain_spreadsheet(table: Table) -> bytes:
    rows = ([cell if cell != UNDEFINED else "" for cell in row] for row in table.rows)
    return table_bytes([dict(zip(table.header, row, strict=True)) | {"Note": table.note} for row in rows], _AS_TEXT)


def _row(entry: Entry, rank: Rank | None, metrics: list[str], headline: list[str]) -> dict[str, str]:
    first, (low, high) = entry.first, (rank and rank.interval) or (None, None)
    cells: dict[str, object] = {
        "rank": rank and rank.place,
        "rank.low": low,
        "rank.high": high,
        "tied_with": ties(rank),
        "arm": entry.name,
        "seeds": entry.seeds,
        "detector": first.detector.label,
        "output": first.detector.output,
        **first.traits,
        "run_as": entry.run_as,
        "verified": entry.verified,
        "development_tier": bool(entry.overlap),
        "incomplete": entry.gap,
        "dataset": first.dataset.name,
        "origin": first.dataset.origin,
    }
    for name in metrics:
        found = None if entry.gap else entry.estimates.get(name)
        cells |= {name + end: found and getattr(found, end[1:] or "value") for end in ("", ".low", ".high", ".n")}
        if name in headline:
            spread = (found and entry.spread(name)) or (None, None)
            cells |= dict(zip((f"{name}.seed_min", f"{name}.seed_max"), spread, strict=True))
    cells |= {f"{part}.digest": getattr(first, part).digest for part in ("dataset", "protocol", "detector")}
    return {
        name: "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)
        for name, value in cells.items()
    }
