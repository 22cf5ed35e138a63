"""The regression gate, which checks new results against old ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cleanslide.errors import BadInput, Problems
from cleanslide.results.base import BaseResult, recounted, same_slides
from cleanslide.results.files import read_result, result_files
from cleanslide.results.metrics import matches
from cleanslide.results.study import read_study, study_in
from cleanslide.results.table import UNDEFINED, Table, bullets, document, escape, number, places_for, table_text

_SLACK = 1e-9
_NOTABLE = 0.01

State = Literal["worse", "missing", "incomplete", "undefined", "better", "within"]
_FAILING: tuple[State, ...] = ("missing", "incomplete", "undefined", "worse")
Key = tuple[str, int | None]


@dataclass(frozen=True)
class Change:
    arm: str
    seed: int | None
    state: State
    metric: str | None = None
    old: float | None = None
    new: float | None = None
    tolerance: float | None = None
    detail: str = ""  # The slides that moved most, or why the result is incomplete.

    def figures(self) -> list[str]:
        """Returns the old and new value and the tolerance, with enough digits to show whether it was passed."""
        old, new, tolerance = values = self.old, self.new, self.tolerance
        places = 3
        if old is not None and new is not None and tolerance is not None:
            places = places_for(lambda old, new, most: abs(old - new) > most + _SLACK, old, new, tolerance)
        return [number(value, places) for value in values]


@dataclass(frozen=True)
class Regression:
    changes: list[Change]  # What fails comes first.
    compared: int
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(change.state in _FAILING for change in self.changes)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def summary(self) -> str:
        failing = {(change.arm, change.seed) for change in self.changes if change.state in _FAILING}
        if failing:
            return f"Failed: {len(failing)} of {self.compared} results are missing, or worse beyond the tolerance."
        moved = "are within the tolerance, or better" if self.changes else "are unchanged in the metrics that are held"
        return f"Passed: all {self.compared} results {moved}."

    def table(self) -> Table:
        rows = [
            [
                each.state.upper() if each.state in _FAILING else each.state,
                each.arm + ("" if each.seed is None else f", seed {each.seed}"),
                each.metric or UNDEFINED,
                *each.figures(),
                each.detail or UNDEFINED,
            ]
            for each in self.changes
        ]
        return Table("What moved", ["State", "Arm", "Metric", "Old", "New", "Tolerance", "Slides"], rows)

    def markdown(self) -> str:
        table = table_text(self.table()) if self.changes else None
        return report_text(self.summary, table, self.notes)


def report_text(summary: str, table: str | None, notes: Sequence[str]) -> str:
    return document("### cleanslide check", f"**{escape(summary)}**", table, bullets(notes)).decode()


def check(new: str | Path, *, against: str | Path, study: str | Path | None = None) -> Regression:
    """The tolerances are those of `study`, or else of the old results' study, or else the metrics' defaults."""
    problems = Problems()
    before, after = _results(Path(against), problems), _results(Path(new), problems)
    with problems.gather():
        earlier, later = study_in(Path(against)), study_in(Path(new))
        found = read_study(study) if study else earlier
        if earlier and later:  # A folder that is used again still holds the results of an arm that has been removed.
            after = {key: each for key, each in after.items() if key not in earlier.trials() - later.trials()}
    if not before and not problems.found:
        problems.add(f"{against}: has no results to check against.")
    if Path(new).resolve() == Path(against).resolve():
        problems.add(f"{new}: would be checked against itself. Run into a new folder.")
    for key in (key for key in before if key in after):
        if (was := before[key][0].protocol.label) != (now := after[key][0].protocol.label):
            problems.add(
                f"{after[key][1]}: was made under the {now}, and {before[key][1]} under the {was}. Name the old one "
                "with --protocol or in the study's [protocol], or replace the old results."
            )
        elif what := _difference(before[key][0], after[key][0]):
            problems.add(
                f"{after[key][1]}: was made on other {what} than {before[key][1]}, so the two cannot be compared. "
                "If that is intended, replace the old results."
            )
    problems.raise_any()
    stated = found.tolerances if found else None
    known = {name for old, _ in before.values() for name in old.metrics.by_name()}
    if unknown := [pattern for pattern in stated or () if not any(matches(name, pattern) for name in known)]:
        raise BadInput(f"[tolerances]: '{unknown[0]}' names no metric. The metrics are {', '.join(sorted(known))}.")
    pairs = [(old, after[key][0] if key in after else None) for key, (old, _) in before.items()]
    changes = [change for old, result in pairs for change in _changes(old, result, stated)]
    notes = [f"Tolerances: {f'study {found.record.name}' if stated and found and found.record else 'the defaults'}."]
    moved = ((old, name) for old, result in pairs if result for name in _moved(old, result))
    if loose := sorted({name for old, name in moved if _tolerance(old, name, stated) is None}):
        notes.append(f"These metrics moved by over {_NOTABLE}, but have no tolerance: {', '.join(loose)}.")
    if added := sorted({arm for arm, _ in after.keys() - before.keys()}):
        notes.append(f"These arms are new, and were not checked: {', '.join(added)}.")
    return Regression(sorted(changes, key=lambda change: change.state not in _FAILING), len(before), notes)


def _difference(old: BaseResult, new: BaseResult) -> str | None:
    if old.comparison_key != new.comparison_key:
        return "protocol or folds" if old.dataset.digest == new.dataset.digest else "data"
    agree = new.incomplete_reason() or old.incomplete_reason() or same_slides(old, new)
    return None if agree else "slides, labels or regions"


def _tolerance(result: BaseResult, name: str, stated: Mapping[str, float] | None) -> float | None:
    """A metric's own name counts first, and then the last pattern that matches it."""
    if not stated:
        return result.METRICS[name].tolerance
    return stated.get(name, next((stated[pattern] for pattern in reversed([*stated]) if matches(name, pattern)), None))


def _results(folder: Path, problems: Problems) -> dict[Key, tuple[BaseResult, Path]]:
    if not folder.is_dir():
        problems.add(f"{folder}: not a folder. Give the folder that a run wrote to.")
    found: dict[Key, tuple[BaseResult, Path]] = {}
    for file in result_files(folder):
        with problems.gather():
            recounted(result := read_result(file), file, intervals=False)
            if (twin := found.setdefault((result.arm, result.seed), (result, file))[1]) != file:
                raise BadInput(f"{twin} and {file}: are results of one arm and seed. Keep one.")
    return found


def _moved(old: BaseResult, new: BaseResult) -> list[str]:
    before, after = ({name: each.value or 0 for name, each in side.metrics.by_name().items()} for side in (old, new))
    counted = (name for name in before if not any(matches(name, pattern) for pattern in old.uncounted()))
    return [name for name in counted if abs(before[name] - after.get(name, 0)) > _NOTABLE]


def _changes(old: BaseResult, new: BaseResult | None, stated: Mapping[str, float] | None) -> Iterator[Change]:
    if new is None:
        yield Change(old.arm, old.seed, "missing")
        return
    if reason := new.incomplete_reason() or (old.incomplete_reason() and f"The old one is: {old.incomplete_reason()}"):
        yield Change(old.arm, old.seed, "incomplete", detail=reason)
        return
    now = new.metrics.by_name()
    for name, estimate in old.metrics.by_name().items():
        if (tolerance := _tolerance(old, name, stated)) is None or (before := estimate.value) is None:
            continue
        if (after := now[name].value if name in now else None) is None:
            yield Change(old.arm, old.seed, "undefined", name, before, None, tolerance)
            continue
        loss = before - after if old.METRICS[name].higher_is_better else after - before
        state: State = "worse" if loss > tolerance + _SLACK else "better" if -loss > tolerance + _SLACK else "within"
        if state != "within" or abs(loss) >= _VISIBLE:
            yield Change(
                old.arm, old.seed, state, name, before, after, tolerance, _movers(old, new, name, after > before)
            )


def _movers(old: BaseResult, new: BaseResult, metric: str, rise: bool) -> str:
    """Names the slides that moved most in the direction that the whole metric moved."""
    before, after = old.by_slide(metric), new.by_slide(metric)
    changes = {name: (after[name] - before[name]) * (1 if rise else -1) for name in before.keys() & after.keys()}
    moved = sorted((name for name in changes if changes[name] >= _VISIBLE), key=lambda name: (-changes[name], name))
    return "; ".join(f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in moved[:3])


_VISIBLE = 5e-4  # A smaller change would not show in three decimal places.
