"""Turns a study's arm that has lists of values into one arm for each combination."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from cleanslide.cache.digests import slug
from cleanslide.errors import BadInput
from cleanslide.runtime.manifest import find_submission, value_name

STUDY_COPY = "study-as-run.toml"  # The copy in a run's folder, for `board` and `check`.
MAX_ARMS = 1000


def combinations(sweep: Mapping[str, Sequence[Any]], source: object) -> list[dict[str, Any]]:
    if empty := [key for key, values in sweep.items() if not values]:
        raise BadInput(f"{source}: the sweep of '{empty[0]}' has no values.")
    if (count := prod(map(len, sweep.values()))) > MAX_ARMS:
        raise BadInput(f"{source}: the sweep has {count:,} arms, and the limit is {MAX_ARMS:,}.")
    distinct = ({value_name(value): value for value in values}.values() for values in sweep.values())
    return [dict(zip(sweep, values, strict=True)) for values in product(*distinct)]


def with_sweeps_expanded(study: dict[str, Any], path: Path) -> dict[str, Any]:
    """Takes a study as its file has it. What is malformed is left for the study's model to refuse."""
    if not isinstance(study.get("arms"), dict):
        return study
    arms: dict[str, Any] = {}
    for name, arm in study["arms"].items():
        # A run's copy of its study cannot reach a detector by a relative path, but its results show what was run.
        was_run = path.name == STUDY_COPY and any(path.parent.glob(f"results/{slug(name)}.seed*.json"))
        for own, spec in _arms_of(name, arm, path, was_run or name in _named(study)):
            if arms.setdefault(own, spec) is not spec:
                raise BadInput(f"{path}: two arms would be named '{own}'. Rename one.")
    return study | {"arms": arms}


def _named(study: dict[str, Any]) -> list[Any]:
    """Returns the names that the study compares or analyses."""
    pairs = [study.get("analysis"), *(found if isinstance(found := study.get("comparisons"), list) else ())]
    values = [pair.get(key) for pair in pairs if isinstance(pair, dict) for key in ("baseline", "candidate", "via")]
    return [name for value in values for name in (value if isinstance(value, list) else [value])]


def _arms_of(name: str, arm: Any, path: Path, is_one: bool) -> Iterator[tuple[str, Any]]:
    """If it is known to be one arm, its lists are values. A list in a second list is still unwrapped."""
    if not isinstance(arm, dict) or not isinstance(params := arm.get("params", {}), dict):
        yield name, arm
        return
    keys = {key: arm[key] for key in ("detector", "pool") if isinstance(arm.get(key), list) and not is_one}
    for chosen in combinations(keys, path):
        lists = {key: value for key, value in params.items() if isinstance(value, list)}
        defaults = _defaults((arm | chosen).get("detector"), path.parent) if lists else {}
        sweep = {key: value for key, value in lists.items() if value and _depth(value) > _depth(defaults.get(key))}
        sweep = {key: value for key, value in sweep.items() if not is_one or (len(value) == 1 and _depth(value) > 1)}
        for values in combinations(sweep, path):
            parts = [value_name(Path(str(value)).name.replace(":", "-")) for value in chosen.values()]
            parts += [f"{key}-{value_name(value)}" for key, value in values.items() if len(sweep[key]) > 1]
            yield "-".join([name, *parts]), arm | chosen | ({"params": params | values} if values else {})


def _defaults(detector: object, folder: Path) -> dict[str, Any]:
    with suppress(BadInput):
        submission = find_submission(str(detector), {}, folder)
        return submission.manifest.params | (submission.chosen.model_extra or {})
    return {}


def _depth(value: object) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
