"""Reads and writes result files, and loads them as a table."""

import glob
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cleanslide.errors import BadInput, Problems
from cleanslide.results.base import SCHEMA_VERSION, BaseResult
from cleanslide.tracks import DEFAULT_TRACK, TrackName, get_track, track_of
from cleanslide.userfiles import as_bad_input, read_json

STALE = ".stale"  # Ends the name of a result that a run has set aside.
Source = str | Path | BaseResult


def result_schema(task: TrackName = DEFAULT_TRACK) -> dict[str, Any]:
    """Returns the JSON Schema of a result file."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **get_track(task).result.model_json_schema()}


def result_bytes(result: BaseResult) -> bytes:
    """The JSON is indented, but has one line for each slide and fold, which keeps files short and diffs readable."""

    def section(name: str, value: object) -> str:
        if name == "thresholds":
            return json.dumps(value, allow_nan=False)
        if name in ("slides", "folds") and isinstance(value, list):
            return "[\n" + ",\n".join(f"    {json.dumps(item, allow_nan=False)}" for item in value) + "\n  ]"
        return json.dumps(value, indent=2, allow_nan=False).replace("\n", "\n  ")

    lines = [f'  "{name}": {section(name, value)}' for name, value in result.model_dump(mode="json").items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def read_result(path: str | Path) -> BaseResult:
    """A metric that the file lacks is worked out from its counts."""
    content = read_json(Path(path))
    if not isinstance(content, dict) or "schema_version" not in content:
        raise BadInput(f"{path}: not a cleanslide result. Results are in the folder 'results' of a run.")
    if content["schema_version"] != SCHEMA_VERSION:
        raise BadInput(f"{path}: has format version {content['schema_version']}. Upgrade cleanslide to read it.")
    with as_bad_input(path):
        return get_track(track_of(content)).result.model_validate(content).with_metrics()


def result_files(folder: Path) -> list[Path]:
    if (folder / "results").is_dir():
        return sorted((folder / "results").glob("*.json"))
    return [file for file in sorted(folder.glob("*.json")) if not file.name.startswith("verdicts")]


def read_results(sources: Source | Iterable[Source]) -> list[BaseResult]:
    """Each source is a result, a file, a run's folder, a pattern with `*`, or several of those joined by commas."""
    problems = Problems()
    results = []
    for source in [sources] if isinstance(sources, Source) else sources:
        if isinstance(source, BaseResult):
            results.append(source)
            continue
        with problems.gather():
            for path in _paths(str(source)):
                with problems.gather():
                    results.append(read_result(path))
    problems.raise_any()
    return results


def _paths(source: str) -> list[Path]:
    path = Path(source)
    if path.is_file():
        return [path]
    if path.is_dir():
        found = sorted((path / "results" if (path / "results").is_dir() else path).glob("*.json"))
    else:
        found = sorted(Path(name) for name in glob.glob(source) if not name.endswith(STALE))  # noqa: PTH207
        if not found and "," in source:
            found = [path for part in source.split(",") if part for path in _paths(part)]
    if not found:
        raise BadInput(f"{source}: no result file there.")
    return found


if TYPE_CHECKING:
    import pandas as pd


def load_results(sources: Source | Iterable[Source]) -> "pd.DataFrame":
    """Returns one row for each result. Columns are named as in `clean_fp.entropy`, with `.low`, `.high` and `.n`."""
    import pandas as pd

    return pd.DataFrame([dict(_columns(result)) for result in read_results(sources)])


def _columns(result: BaseResult) -> Iterator[tuple[str, Any]]:
    yield from {"arm": result.arm, "detector": result.detector.label, **result.traits, "seed": result.seed}.items()
    yield from {
        "dataset": result.dataset.name,
        "origin": result.dataset.origin,
        "model_labelled": result.dataset.model_labelled,
        "incomplete": result.incomplete,
    }.items()
    yield from result.columns().items()
    for name, estimate in result.metrics.by_name().items():
        for part, value in estimate:
            yield name if part == "value" else f"{name}.{part}", float("nan") if value is None else value
    for part in ("dataset", "protocol", "detector"):
        yield f"{part}.digest", getattr(result, part).digest
