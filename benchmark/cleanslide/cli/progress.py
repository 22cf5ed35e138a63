"""Shows work as it goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from cleanslide.runs.plan import Progress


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
        bars.update(shown[stage], completed=done, total=total)

    try:
        yield update
    finally:
        if shown:
            bars.stop()
