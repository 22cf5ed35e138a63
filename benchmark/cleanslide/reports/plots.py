"""Lays out a board's two plots. Each mark has its own label, so that no reader has to tell colours apart."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from cleanslide.reports.standings import BoardEntry, Standings
from cleanslide.results.bootstrap import Estimate
from cleanslide.results.table import number

LEFT, RIGHT, TOP, BOTTOM = 52, 404, 14, 282
_CURVES = 6
_LABEL = 20
_WHISKERS_UP_TO = 30


@dataclass(frozen=True)
class Mark:
    label: str
    title: str
    is_mask: bool
    x: str
    y: str
    whiskers: str = ""  # An SVG path.
    aside: float = 0  # How far to the side its label stands, where others are in the way.


@dataclass(frozen=True)
class Plot:
    title: str
    across: str
    up: str
    x_ticks: dict[str, str]
    y_ticks: dict[str, str]
    marks: list[Mark]
    lines: dict[str, str] = field(default_factory=dict)  # By entry, an SVG polyline's points.
    diagonal: bool = False


def labels(standings: Standings) -> dict[BoardEntry, str]:
    """A ranked entry is labelled with its place."""
    others = [entry for entry in standings.complete if entry not in standings.ranks]
    unranked = {entry: f"{'M' if entry.is_mask else 'U'}{count}" for count, entry in enumerate(others, 1)}
    return {
        entry: str(rank.place) for entry, rank in sorted(standings.ranks.items(), key=lambda p: p[1].place)
    } | unranked


def _axis(start: int, end: int, top: float = 1, bend: Callable[[float], float] = float) -> Callable[[float], str]:
    return lambda value: f"{start + (end - start) * bend(min(value / top, 1)):.1f}"


def _apart(marks: list[Mark]) -> list[Mark]:
    placed: list[Mark] = []
    for mark in reversed(marks):  # The leaders are drawn last, and keep their places.
        x, y = float(mark.x), float(mark.y)
        taken = [float(each.x) + each.aside for each in placed if abs(float(each.y) - y) < _LABEL]
        sides = sorted(range(LEFT - round(x), RIGHT - round(x), 2), key=abs) if len(marks) <= _WHISKERS_UP_TO else []
        free = (side for side in [0, *sides] if all(abs(x + side - other) >= _LABEL for other in taken))
        placed.append(replace(mark, aside=next(free, 0)))
    return placed[::-1]


def _ticks(axis: Callable[[float], str], *values: float) -> dict[str, str]:
    return {f"{round(value, 6):g}": axis(value) for value in values}


def scatter_plot(
    standings: Standings,
    point: Callable[[BoardEntry], tuple[Estimate, Estimate]],
    title: str,
    across: str,
    up: str,
    square: bool = False,
) -> Plot | None:
    """`point` gives an entry's place. Unless the plot is `square`, the horizontal axis is cut to fit the entries."""
    every = {entry: point(entry) for entry in standings.complete}
    points = {entry: (a, b) for entry, (a, b) in every.items() if a.value is not None and b.value is not None}
    if not points:
        return None
    widest = 1 if square else max(a.high or a.value or 0 for a, _ in points.values())
    top = next(top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 1) if top >= min(1, widest))
    x, y, names, marks = _axis(LEFT, RIGHT, top), _axis(BOTTOM, TOP), labels(standings), []
    for entry, (a, b) in reversed(points.items()):
        at_x, at_y, whiskers = x(a.value or 0), y(b.value or 0), ""
        if len(points) <= _WHISKERS_UP_TO:
            whiskers += "" if a.low is None else f"M{x(a.low)} {at_y}H{x(a.high or 0)}"
            whiskers += "" if b.low is None else f"M{at_x} {y(b.low)}V{y(b.high or 0)}"
        hint = f"{entry.name}: {across} {number(a.value)}, {up} {number(b.value)}"
        marks.append(Mark(names[entry], hint, entry.is_mask, at_x, at_y, whiskers))
    steps = 4 if square else 5
    ticks = _ticks(x, *(top * step / steps for step in range(steps + 1))), _ticks(y, 0, 0.25, 0.5, 0.75, 1)
    return Plot(title, across, up, *ticks, _apart(marks), diagonal=square)


def leading_curves(
    standings: Standings,
    found: Callable[[BoardEntry, float], float],
    title: str,
    across: str,
    up: str,
    masks: Mapping[BoardEntry, tuple[float, float]] | None = None,
) -> Plot | None:
    """`found` is an entry's sensitivity at a false-positive rate. With `masks`, low rates get more room."""
    leaders = [entry for entry in standings.entries if entry in standings.ranks][:_CURVES]
    if not leaders:
        return None
    x, y = _axis(LEFT, RIGHT, bend=float if masks is None else math.sqrt), _axis(BOTTOM, TOP)
    names, rates = labels(standings), sorted({0.05, *((step / 20) ** 2 * 0.9999 for step in range(21))})
    lines = {
        f"{names[entry]}: {entry.name}": " ".join(f"{x(rate)},{y(found(entry, rate))}" for rate in rates)
        for entry in leaders
    }
    marks = [
        Mark(names[entry], f"{entry.name}: FP {number(fp)}, sensitivity {number(own)}", True, x(fp), y(own))
        for entry, (fp, own) in (masks or {}).items()
    ]
    even = 0, 0.25, 0.5, 0.75, 1
    ticks = _ticks(x, *(even if masks is None else (0, 0.01, 0.05, 0.2, 0.5, 1))), _ticks(y, *even)
    return Plot(title, across, up, *ticks, _apart(marks), lines, diagonal=masks is None)
