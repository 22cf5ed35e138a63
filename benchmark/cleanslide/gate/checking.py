"""Holds new results to old ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from cleanslide.boards.collection import result_files, study_in
from cleanslide.boards.markdown import bullets, document, escape, table_text
from cleanslide.boards.table import UNDEFINED, Table, number
from cleanslide.errors import BadInput, Problems
from cleanslide.gate.movement import moved_most
from cleanslide.metrics.files import read_result
from cleanslide.metrics.result import Result
from cleanslide.metrics.soundness import recounted
from cleanslide.verdicts.arm import roster_of, slides_of
from cleanslide.verdicts.study import DEFAULT_TOLERANCES, read_study

_VISIBLE = 5e-4  # A smaller change would not show in three places.
_SLACK = 1e-9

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
        moved = "are within the tolerance, or better" if self.changes else "are unchanged"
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
        return document("### cleanslide check", f"**{escape(self.summary)}**", table, bullets(self.notes)).decode()


def check(new: str | Path, *, against: str | Path, study: str | Path | None = None) -> Regression:
    """The tolerances are `study`'s or else those of the old results' study, which a change cannot loosen."""
    problems = Problems()
    before, after = _results(Path(against), problems), _results(Path(new), problems)
    with problems.gather():
        found = read_study(study) if study else study_in(Path(against))
    if not before and not problems.found:
        problems.add(f"{against}: has no results to check against.")
    if Path(new).resolve() == Path(against).resolve():
        problems.add(f"{new}: would be checked against itself. Run into a new folder.")
    for key in (key for key in before if key in after):
        (old, old_file), (result, file) = before[key], after[key]
        for what, same in (
            ("data", old.dataset.digest == result.dataset.digest),
            ("protocol or folds", old.protocol.digest == result.protocol.digest),
            ("slides or labels", result.gap() or old.gap() or roster_of(old) == roster_of(result)),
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
    if added := sorted({arm for arm, _ in after.keys() - before.keys()}):
        notes.append(f"New, and so not checked: {', '.join(added)}.")
    return Regression(sorted(changes, key=lambda change: change.state not in _FAILING), len(before), notes)


def _results(folder: Path, problems: Problems) -> dict[Key, tuple[Result, Path]]:
    if not folder.is_dir():
        problems.add(f"{folder}: not a folder. Give the folder that a run wrote to.")
    found: dict[Key, tuple[Result, Path]] = {}
    for file in result_files(folder):
        with problems.gather():
            recounted(result := read_result(file), file, intervals=False)
            if (twin := found.setdefault((result.arm, result.seed), (result, file))[1]) != file:
                raise BadInput(f"{twin} and {file}: are results of one arm and seed. Keep one.")
    return found


def _changes(old: Result, new: Result | None, tolerances: Mapping[str, float]) -> Iterator[Change]:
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
        loss = (after - before) * (1 if name.startswith("clean_fp") else -1)
        state: State = "worse" if loss > tolerance + _SLACK else "better" if -loss > tolerance + _SLACK else "within"
        if state != "within" or abs(loss) >= _VISIBLE:
            slides = moved_most(slides_of(old), slides_of(new), name, after > before)
            yield Change(old.arm, old.seed, state, name, before, after, tolerance, "; ".join(slides))
