"""Results as a table."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from cleanslide.metrics.files import AnyResult, Source, read_results
from cleanslide.metrics.result import Result

if TYPE_CHECKING:
    import pandas as pd


def load_results(sources: Source | Iterable[Source]) -> "pd.DataFrame":
    """A row a result. A metric's columns are named as in `clean_fp.entropy`, with `.low`, `.high` and `.n` after."""
    import pandas as pd

    return pd.DataFrame([dict(_columns(result)) for result in read_results(sources)])


def _columns(result: AnyResult) -> Iterator[tuple[str, Any]]:
    yield from {
        "arm": result.arm,
        "detector": result.detector.label,
        **result.traits,
        "seed": result.seed,
        "dataset": result.dataset.name,
        "origin": result.dataset.origin,
        "incomplete": result.incomplete,
    }.items()
    if isinstance(result, Result):
        yield from ((f"pool.{name}", getattr(result.pool.whole, name, None)) for name in ("patches", "clear_space"))
    for name, estimate in result.metrics.by_name().items():
        for field, number in estimate:
            yield name if field == "value" else f"{name}.{field}", float("nan") if number is None else number
    for part in ("dataset", "protocol", "detector"):
        yield f"{part}.digest", getattr(result, part).digest
