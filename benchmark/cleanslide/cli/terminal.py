"""Shows a run's progress and its report in a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Column, Table

from cleanslide.board.table import headline, remarks
from cleanslide.runs.forecast import Forecast
from cleanslide.runs.plan import Progress
from cleanslide.runs.report import Report


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars in a terminal; in a log, a line as each stage begins, and the bars at the end."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Bars(*columns, console=console)
    shown: dict[str, TaskID] = {}

    def update(stage: str, done: float, total: int) -> None:
        if stage not in shown:
            bars.start()
            shown[stage] = bars.add_task(stage, total=total)
            if not console.is_terminal:
                console.print(f"{stage}: {total} to do")
        bars.update(shown[stage], completed=done)

    try:
        yield update
    finally:
        if shown:
            bars.stop()


def print_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if report.results:
        source = headline(report.results, intervals=False)
        columns = (
            Column(name, overflow="fold", justify="left" if name == "Arm" else "right") for name in source.header
        )
        table = Table(
            *columns, title=source.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=0
        )
        for row in source.rows:
            table.add_row(*row)
        console.print(table)
    for verdict in report.verdicts:
        console.print(f"{verdict}\n", soft_wrap=True)
    for note in [*(remarks(report.results) if report.results else ()), *report.notes]:
        console.print(f"Note: {note}", soft_wrap=True)
    for what, path in report.written.items():
        console.print(f"{what.capitalize()}: {path}", soft_wrap=True)


def print_forecast(forecast: Forecast) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    columns = (Column(name, justify="right") for name in ("Tasks", "Cached", "To run", "On a GPU", "Disk"))
    table = Table("Stage", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for each in forecast.stages:
        counts = each.tasks, each.cached, each.tasks - each.cached, each.on_gpu
        table.add_row(each.stage, *map(str, counts), decimal(each.disk_bytes))
    console.print(table)
    disk = (
        f"About {decimal(forecast.disk_bytes)} more in {forecast.cache}, where {decimal(forecast.free_bytes)} are free."
    )
    console.print("\n".join([disk, *forecast.notes, "Nothing was run or submitted."]), soft_wrap=True)
