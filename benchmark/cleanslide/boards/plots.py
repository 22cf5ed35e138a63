"""Places the marks of a board's two plots. Each has a label of its own, so no colour has to be told from another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean

from cleanslide.boards.entries import CLEAN_FP, UNDER_THE_RULE, Entry
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import number
from cleanslide.boards.tables import mask_points, sensitivity_at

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


def labels(standings: Standings) -> dict[Entry, str]:
    """A ranked entry goes by its place."""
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


def trade_off(standings: Standings) -> Plot | None:
    points = {
        entry: (fp, found)
        for entry in standings.complete
        if (fp := entry.estimates[CLEAN_FP]).value is not None
        and (found := entry.estimates[UNDER_THE_RULE]).value is not None
    }
    if not points:
        return None
    widest = max(fp.high or fp.value or 0 for fp, _ in points.values())
    top = next(top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 1) if top >= min(1, widest))
    x, y, names, marks = _axis(LEFT, RIGHT, top), _axis(BOTTOM, TOP), labels(standings), []
    for entry, (fp, found) in reversed(points.items()):
        at_x, at_y, whiskers = x(fp.value or 0), y(found.value or 0), ""
        if len(points) <= _WHISKERS_UP_TO:
            whiskers += "" if fp.low is None else f"M{x(fp.low)} {at_y}H{x(fp.high or 0)}"
            whiskers += "" if found.low is None else f"M{at_x} {y(found.low)}V{y(found.high or 0)}"
        title = f"{entry.name}: clean FP {number(fp.value)}, sensitivity {number(found.value)}"
        marks.append(Mark(names[entry], title, entry.is_mask, at_x, at_y, whiskers))
    ticks = _ticks(x, *(top * step / 5 for step in range(6))), _ticks(y, 0, 0.25, 0.5, 0.75, 1)
    return Plot(
        "Under the threshold rule. Up and to the left is better.", "Clean FP", "Mean sensitivity", *ticks, _apart(marks)
    )


def curves(standings: Standings) -> Plot | None:
    leaders = [entry for entry in standings.entries if entry in standings.ranks][:_CURVES]
    if not leaders:
        return None
    x, y, names, arm = _axis(LEFT, RIGHT, bend=math.sqrt), _axis(BOTTOM, TOP), labels(standings), leaders[0].arm
    lines = {}
    for entry in leaders:
        rates = sorted({0.05, *((step / 20) ** 2 * 0.9999 for step in range(21))})
        found = (sensitivity_at(entry, dict.fromkeys(arm.folds, rate), arm.types) for rate in rates)
        lines[f"{names[entry]}: {entry.name}"] = " ".join(f"{x(a)},{y(b)}" for a, b in zip(rates, found, strict=True))
    marks = [
        Mark(names[entry], f"{entry.name}: FP {number(fp)}, sensitivity {number(own)}", True, x(fp), y(own))
        for entry, (rates, own) in mask_points(standings.complete, arm.types).items()
        if not math.isnan(own) and (fp := fmean(rates.values())) >= 0
    ]
    ticks = _ticks(x, 0, 0.01, 0.05, 0.2, 0.5, 1), _ticks(y, 0, 0.25, 0.5, 0.75, 1)
    return Plot(
        "At every threshold, for the leading score maps.",
        "FP on all slides",
        "Mean sensitivity",
        *ticks,
        _apart(marks),
        lines,
    )
