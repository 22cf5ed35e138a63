"""Shows reports in a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from rich import box, progress
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

if TYPE_CHECKING:
    from cleanslide.cache.pruning import CacheUsage
    from cleanslide.execution.disk import Forecast
    from cleanslide.reports.run_folder import Report
    from cleanslide.results.gate import Regression
    from cleanslide.tools.audit import Audit
    from cleanslide.tools.inspect import Inspection
    from cleanslide.tools.qc.apply import QualityReport

_WORST = 20


_TEXT_COLUMNS = {
    "Arm",
    "Stage",
    "Slide",
    "Label",
    "From",
    "Annotated",
    "Method",
    "Part",
    "Holds",
    "Question",
    "Outcome",
}
_TEXT_COLUMNS |= {"Metric", "By our stricter rule", "Tied with"}


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float, int], None]]:
    """In a terminal it shows bars. In a log it writes a line as each stage begins, and the bars at the end."""
    console, shown = Console(stderr=True, markup=False, highlight=False), {}
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bars = progress.Progress(progress.TextColumn("{task.description}"), *columns, console=console)

    def update(stage: str, done: float, total: int) -> None:
        if stage not in shown:
            bars.start()
            shown[stage] = bars.add_task(stage, total=total)
            if not console.is_terminal:
                console.print(f"{stage}: {total} to do")
        bars.update(shown[stage], completed=done, total=total)

    try:
        yield update
    finally:
        if shown:
            bars.stop()


def progress_lines() -> Callable[[str, float, int], None]:
    """Writes a line as each stage begins."""
    announce = cache(lambda stage: print(f"{stage}...", file=sys.stderr))
    return lambda stage, *_: announce(stage)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    columns = (
        Column(name, overflow="fold", justify="left" if name in _TEXT_COLUMNS else "right", no_wrap=name == "Arm")
        for name in header
    )
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}")


def print_report(report: "Report") -> None:
    from cleanslide.reports.tables import headline, remarks

    for standings in report.standings:
        table = headline(standings, in_full=False)
        _print_table(table.header, table.rows, table.title)
    for verdict in report.verdicts:
        if not verdict.name:
            print(f"{verdict}\n")
    for table in report.tables[::-1]:
        _print_table(table.header, table.rows, table.title)
    named = [verdict for verdict in report.verdicts if verdict.name]
    floors = dict.fromkeys(verdict.seed_floor.text for verdict in named[:1] if verdict.is_about_clean_fp)
    cautions = dict.fromkeys(caution for verdict in named for caution in verdict.cautions)
    said = dict.fromkeys(note for each in report.standings for note in remarks(each))
    _print_notes([*floors, *cautions, *said, *report.notes])
    for what, path in report.written.items():
        print(f"{what.capitalize()}: {path}")


def print_regression(regression: "Regression") -> None:
    # This prints lines and not a grid, because logs are narrow and slides' names are long.
    rows = regression.table().rows
    widths = [max(len(row[column]) for row in rows) for column in range(3)] if rows else []
    for row, change in zip(rows, regression.changes, strict=True):
        figures = f"{row[3]} to {row[4]} (tolerance {row[5]})" if change.metric else ""
        print(*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), figures, sep="  ")
        if change.detail:
            print(" " * widths[0], change.detail, sep="    ")
    print(*regression.notes, regression.summary, sep="\n")


def print_quality(applied: "QualityReport") -> None:
    scored = [each for each in applied.slides if each.flagged_share is not None]
    rows = [(each.name, f"{each.tissue_mm2:.2f}", f"{each.flagged_share:.1%}") for each in scored[:_WORST]]
    _print_table(("Slide", "Tissue, mm²", "Flagged"), rows, f"The worst of {len(scored)}" if scored[_WORST:] else None)
    _print_notes([*applied.notes, *(f"{each.name}: {each.caution}" for each in applied.slides if each.caution)])
    print(f"Page: {applied.out / 'index.html'}")
    for each in applied.slides:
        if each.problem:
            print(f"No result for {each.name}: {each.problem}", file=sys.stderr)


def print_forecast(forecast: "Forecast") -> None:
    rows = [
        (each.stage, each.tasks, each.cached, each.tasks - each.cached, each.on_gpu, decimal(each.disk_bytes))
        for each in forecast.stages
    ]
    _print_table(("Stage", "Tasks", "Cached", "To run", "On a GPU", "Disk"), rows)
    print(
        f"About {decimal(forecast.disk_bytes)} more in {forecast.cache}, where {decimal(forecast.free_bytes)} are free."
    )
    print(*forecast.notes, "Nothing was run or submitted.", sep="\n")


def print_inspection(inspection: "Inspection") -> None:
    rows: list[Sequence[object]] = []
    for slide in inspection.slides:
        if not (found := slide.measures):
            rows.append((slide.name, "unread"))
            continue
        areas = "\n".join(
            f"{name} {area.mm2:.3f}" + ("" if area.outside is None else f" ({area.outside:.0%})")
            for name, area in found.classes.items()
        )
        source = found.mpp_source.removeprefix("the ")
        rows.append(
            (slide.name, found.label, f"{found.mpp:.4g}", source, found.level, f"{found.tissue_mm2:.2f}", areas)
        )
    _print_table(("Slide", "Label", "µm/px", "From", "Level", "Tissue", "Annotated"), rows)
    print("Areas are in mm². In brackets is the share that lies outside the scored region.")
    _print_notes([*inspection.notes, *(f"{slide.name}: {note}" for slide in inspection.slides for note in slide.notes)])
    print(f"Thumbnails: {inspection.page}")


def print_audit(audit: "Audit") -> None:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    rows = [
        (
            each.method,
            each.patches,
            figure(each.clear_space),
            each.inky,
            each.left_out,
            figure(each.left_out_clear_within),
        )
        for each in audit.methods
    ]
    _print_table(("Method", "Patches", "Clear space", "Likely ink", "Left out", "Clear within them"), rows)
    print(*audit.findings, sep="\n")
    _print_notes(audit.notes)
    print(f"Maps, samples and shares by slide: {audit.page}\nInk review: {audit.ink_page}")


def print_usage(usage: "CacheUsage") -> None:
    rows = [
        (each.part, each.holds, each.entries, decimal(each.bytes), decimal(each.pruned_bytes)) for each in usage.parts
    ]
    _print_table(("Part", "Holds", "Entries", "Size", "Removed" if usage.pruned else "Prunable"), rows)
    size, pruned = sum(each.bytes for each in usage.parts), sum(each.pruned_bytes for each in usage.parts)
    print(f"{usage.path} holds {decimal(size - pruned * usage.pruned)}. Free on its disk: {decimal(usage.free_bytes)}.")
    print(f"Removed {decimal(pruned)}." if usage.pruned else f"With --prune, {decimal(pruned)} would be removed.")
