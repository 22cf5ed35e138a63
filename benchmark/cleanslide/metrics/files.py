"""Reads and writes result files."""

import glob
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cleanslide.cache.store import write_atomically
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.envelope import SCHEMA_VERSION
from cleanslide.metrics.result import Result
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.protocol import TaskName
from cleanslide.userfiles import blaming, read_text

AnyResult = Result | TumorResult
Source = str | Path | AnyResult
_MODELS: dict[str, type[AnyResult]] = {"artifact": Result, "tumor": TumorResult}


def result_schema(task: TaskName = "artifact") -> dict[str, Any]:
    """The JSON Schema of a result file."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_MODELS[task].model_json_schema()}


def write_result(result: AnyResult, path: Path) -> None:
    """Indented, but with a line for each slide and fold, which keeps files short and their diffs readable."""

    def section(name: str, value: object) -> str:
        if name == "thresholds":
            return json.dumps(value, allow_nan=False)
        if name in ("slides", "folds") and isinstance(value, list):
            return "[\n" + ",\n".join(f"    {json.dumps(item, allow_nan=False)}" for item in value) + "\n  ]"
        return json.dumps(value, indent=2, allow_nan=False).replace("\n", "\n  ")

    lines = [f'  "{name}": {section(name, value)}' for name, value in result.model_dump(mode="json").items()]
    write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_result(path: str | Path) -> AnyResult:
    try:
        content = json.loads(read_text(Path(path)))
    except ValueError as error:
        raise BadInput(f"{path}: not valid JSON: {error}.") from None
    if not isinstance(content, dict) or "schema_version" not in content:
        raise BadInput(f"{path}: not a cleanslide result. Results are in the folder 'results' of a run.")
    if content["schema_version"] != SCHEMA_VERSION:
        raise BadInput(f"{path}: has format version {content['schema_version']}. Upgrade cleanslide to read it.")
    with blaming(path):
        return _MODELS.get(str(content.get("task")), Result).model_validate(content)


def read_results(sources: Source | Iterable[Source]) -> list[AnyResult]:
    """Each source is a result, a file, a run's folder, a pattern with `*`, or several of those joined by commas."""
    problems = Problems()
    results = []
    for source in [sources] if isinstance(sources, Source) else sources:
        if isinstance(source, AnyResult):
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
    elif not (found := sorted(map(Path, glob.glob(source)))) and "," in source:  # noqa: PTH207
        found = [path for part in source.split(",") if part for path in _paths(part)]
    if not found:
        raise BadInput(f"{source}: no result file there.")
    return found
