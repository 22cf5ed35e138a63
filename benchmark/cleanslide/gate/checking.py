"""Holds new results to old ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from cleanslide.boards.collection import result_files, study_in
from cleanslide.boards.markdown import bullets, document, escape, table_text
from cleanslide.boards.table import UNDEFINED, Table, number
from cleanslide.errors import BadInput, Problems
from cleanslide.gate.movement import VISIBLE, moved_most
from cleanslide.metrics.envelope import same_slides
from cleanslide.metrics.files import AnyResult, read_result
from cleanslide.metrics.measures import lower_is_better
from cleanslide.metrics.soundness import recounted
from cleanslide.verdicts.design import DEFAULT_TOLERANCES
from cleanslide.verdicts.tasks import read_any_study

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
                *(number(value) for value in (each.old, each.new, each.tolerance)),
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
    """The tolerances are `study`'s, or else those of the old results' study."""
    problems = Problems()
    before, after = _results(Path(against), problems), _results(Path(new), problems)
    with problems.gather():
        earlier, later = study_in(Path(against)), study_in(Path(new))
        found = read_any_study(study) if study else earlier
        if earlier and later:  # In a folder that is used again, the results of an arm that has gone are still there.
            was, now = ({(arm, s) for arm, seeds in each.trials().items() for s in seeds} for each in (earlier, later))
            after = {key: each for key, each in after.items() if key not in was - now}
    if not before and not problems.found:
        problems.add(f"{against}: has no results to check against.")
    if Path(new).resolve() == Path(against).resolve():
        problems.add(f"{new}: would be checked against itself. Run into a new folder.")
    for key in (key for key in before if key in after):
        (old, old_file), (result, file) = before[key], after[key]
        for what, same in (
            ("data", old.dataset.digest == result.dataset.digest),
            ("protocol or folds", old.protocol.digest == result.protocol.digest),
            ("slides, labels or regions", result.gap() or old.gap() or same_slides(old, result)),
        ):
            if not same:
                problems.add(
                    f"{file}: was made on other {what} than {old_file}, so the two cannot be compared. "
                    "If that is meant, replace the old results."
                )
                break
    problems.raise_any()
    stated = found and found.design.tolerances
    tolerances = stated or DEFAULT_TOLERANCES
    known = {name for old, _ in before.values() for name in old.metrics.by_name()}
    if unknown := [pattern for pattern in stated or () if not any(fnmatchcase(name, pattern) for name in known)]:
        raise BadInput(f"[tolerances]: '{unknown[0]}' names no metric. The metrics are {', '.join(sorted(known))}.")
    changes = [
        each for key, (old, _) in before.items() for each in _changes(old, after.get(key, [None])[0], tolerances)
    ]
    notes = [f"Tolerances: {f'study {found.record.name}' if stated and found and found.record else 'the defaults'}."]
    moved = {name for key in before.keys() & after.keys() for name in _moved(before[key][0], after[key][0])}
    if loose := sorted(name for name in moved if not any(fnmatchcase(name, pattern) for pattern in tolerances)):
        notes.append(f"Moved by over {_NOTABLE}, but held by no tolerance: {', '.join(loose)}.")
    if added := sorted({arm for arm, _ in after.keys() - before.keys()}):
        notes.append(f"New, and so not checked: {', '.join(added)}.")
    return Regression(sorted(changes, key=lambda change: change.state not in _FAILING), len(before), notes)


def _results(folder: Path, problems: Problems) -> dict[Key, tuple[AnyResult, Path]]:
    if not folder.is_dir():
        problems.add(f"{folder}: not a folder. Give the folder that a run wrote to.")
    found: dict[Key, tuple[AnyResult, Path]] = {}
    for file in result_files(folder):
        with problems.gather():
            recounted(result := read_result(file), file, intervals=False)
            if (twin := found.setdefault((result.arm, result.seed), (result, file))[1]) != file:
                raise BadInput(f"{twin} and {file}: are results of one arm and seed. Keep one.")
    return found


def _moved(old: AnyResult, new: AnyResult) -> list[str]:
    before, after = ({name: each.value or 0 for name, each in side.metrics.by_name().items()} for side in (old, new))
    return [name for name, value in before.items() if abs(value - after.get(name, 0)) > _NOTABLE]


def _changes(old: AnyResult, new: AnyResult | None, tolerances: Mapping[str, float]) -> Iterator[Change]:
    if new is None:
        yield Change(old.arm, old.seed, "missing")
        return
    if gap := new.gap() or (old.gap() and f"The old one is: {old.gap()}"):
        yield Change(old.arm, old.seed, "incomplete", detail=gap)
        return
    now = new.metrics.by_name()
    for name, estimate in old.metrics.by_name().items():
        # Of the patterns that take in a metric, its own name counts first, and then the last one given.
        matching = [limit for pattern, limit in tolerances.items() if fnmatchcase(name, pattern)]
        if not matching or (before := estimate.value) is None:
            continue
        tolerance, after = tolerances.get(name, matching[-1]), now[name].value if name in now else None
        if after is None:
            yield Change(old.arm, old.seed, "undefined", name, before, None, tolerance)
            continue
        loss = (after - before) * (1 if lower_is_better(name) else -1)
        state: State = "worse" if loss > tolerance + _SLACK else "better" if -loss > tolerance + _SLACK else "within"
        if state != "within" or abs(loss) >= VISIBLE:
            slides = moved_most(old, new, name, after > before)
            yield Change(old.arm, old.seed, state, name, before, after, tolerance, "; ".join(slides))
