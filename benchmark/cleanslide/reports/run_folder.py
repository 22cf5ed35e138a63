"""The folder that a run writes to, and the report that it returns."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cleanslide.cache.digests import slug
from cleanslide.data.datasets.splits import group_by
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.plan import EntryTask, Executor, Plan, complete
from cleanslide.outputs import Files, OutputFolder, check_writable
from cleanslide.reports.board import FRONT_PAGE, arrange, board_files, publish
from cleanslide.reports.collection import Collection, read_verified
from cleanslide.reports.exports import verdicts_page
from cleanslide.reports.overlays import OVERLAY_FILE
from cleanslide.reports.standings import Standings
from cleanslide.results.base import BaseResult
from cleanslide.results.files import load_results, read_result, result_bytes
from cleanslide.results.study import BaseStudy
from cleanslide.results.sweeps import STUDY_COPY
from cleanslide.results.table import Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Report:
    out: Path
    results: list[Any] = field(default_factory=list)
    verdicts: list[Any] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # The cause for each arm and seed that has no result.
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)  # Named verdicts, and figures beside published ones.
    standings: list[Standings] = field(default_factory=list)  # These include results that were in the folder before.
    written: dict[str, Path] = field(default_factory=dict)
    map_files: dict[tuple[str, int], dict[str, Path]] = field(default_factory=dict, repr=False)  # In the cache.

    def maps(self, arm: str | None = None, seed: int | None = None) -> dict[str, np.ndarray]:
        """Returns each slide's score map, in cells of 8 µm. They are read-only, and read from disk as they are used.

        Cells that were not scored are NaN. Maps by type are (types, rows, columns). The default seed is the first.
        """
        found = [
            key for key, files in self.map_files.items() if files and arm in (None, key[0]) and seed in (None, key[1])
        ]
        if len({name for name, _ in found}) != 1:
            known = ", ".join(f"{name} (seed {number})" for name, number in self.map_files) or "none"
            raise BadInput(f"Name one arm that has maps. The run has: {known}.")
        return {slide: np.load(file, mmap_mode="r") for slide, file in self.map_files[found[0]].items()}

    def frame(self) -> "pd.DataFrame":
        return load_results(self.results)


class RunFailed(Exception):
    """Some arms failed. The others were finished and written, and are in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        groups = group_by(self.report.failures.items(), lambda failure: failure[1])
        return "\n".join(f"No result for {'; '.join(goal for goal, _ in same)}: {same[0][1]}" for same in groups)


def result_name(arm: str, seed: int | None) -> str:
    return f"results/{slug(arm)}{'' if seed is None else f'.seed{seed}'}.json"


class RunFolder(OutputFolder):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.report = Report(self.path)

    def prepare(self, detectors: Iterable[Path] = ()) -> None:
        """Checks that the folder can be written. If it lies in a detector's folder, it is marked as no part of it."""
        around = [folder for folder in detectors if self.path.resolve().is_relative_to(folder)]
        if self.path.resolve() in around:
            raise BadInput(f"{self.path}: is a detector's own folder. Give --out a folder inside or beside it.")
        check_writable(self.path / "results")
        self.write({})

    def check_room(self, trials: Sequence[tuple[str, int | None, str]], problems: Problems) -> None:
        """Each trial is an arm, a seed and a data set. Its result may replace only one of that arm on that data set."""
        if self.path.is_file():
            problems.add(f"{self.path}: is a file. Give --out a folder.")
        files = [self.path / result_name(arm, seed) for arm, seed, _ in trials]
        if len({file.name.casefold() for file in files}) < len(files):
            problems.add("Two arms have names that differ only in case, and would share a file. Rename one.")
        for file, (_, _, dataset) in zip(files, trials, strict=True):
            with problems.gather():
                if file.exists() and (other := read_result(file).dataset.name) != dataset:
                    problems.add(f"{file}: is a result on the data set '{other}'. Give --out another folder.")

    def write_results(self, results: Sequence[BaseResult], failed: Iterable[tuple[str, int]] = ()) -> None:
        """An earlier result is set aside if its trial has now failed, or if it was made in another way."""
        new = {result_name(result.arm, result.seed): result for result in results}
        with self.locked():
            for name in (*new, *(result_name(*trial) for trial in failed)):
                if (self.path / name).exists():
                    old = read_result(self.path / name)
                    if name not in new or old.fingerprint != new[name].fingerprint or not self.is_ours(name):
                        self.report.notes.append(f"An earlier result of {old.arm} is now {self.set_aside(name)}.")
            self.write({name: result_bytes(result) for name, result in new.items()})
        self.report.results += results
        self.report.written |= {"results": self.path / "results"} if results else {}

    def write_verdicts(self, verdicts: Sequence[Any], tables: Sequence[Table], label: str | None) -> None:
        stem = f"verdicts-{slug(label)}" if label else "verdicts"
        self.report.verdicts, self.report.tables = [*verdicts], [*tables]
        with self.locked():
            if verdicts:
                text = json.dumps([verdict.model_dump(mode="json") for verdict in verdicts], indent=2, allow_nan=False)
                files = self._free(
                    {f"{stem}.json": f"{text}\n".encode(), f"{stem}.md": verdicts_page(verdicts, tables)}
                )
                self.write(files)
                self.report.written |= {"verdicts": self.path / max(files)} if files else {}
            for name in filter(self.is_ours, () if verdicts else (f"{stem}.json", f"{stem}.md")):
                self.set_aside(name)

    def write_maps(self) -> None:
        """Each trial's folder is one that `score --maps` takes."""
        files: Files = {
            f"maps/{slug(arm)}.seed{seed}/{slide}.npy": file
            for (arm, seed), own in self.report.map_files.items()
            for slide, file in own.items()
        }
        with self.locked():
            self.write(self._free(files))
        self.report.written |= {"maps": self.path / "maps"} if files else {}

    def write_overlays(self, tasks: Mapping[str, EntryTask], label: str | None, executor: Executor) -> None:
        complete(executor, Plan.of(tasks))
        folder = f"overlays/{slug(label)}" if label else "overlays"
        with self.locked():
            self.write(
                self._free({f"{folder}/{name}.png": task.entry.path / OVERLAY_FILE for name, task in tasks.items()})
            )
        self.report.written["overlays"] = self.path / folder

    def write_board(self, study: BaseStudy, keys: set[tuple[str, str]]) -> None:
        """The board holds every result in the folder that has one of the comparison keys, so new arms join the old."""
        with self.locked():
            if study.file:
                beside, content = self.path / "study.toml", study.file.read_bytes()
                if beside.is_file() and beside.read_bytes() == content:
                    self.remove([STUDY_COPY])
                else:
                    self.write({STUDY_COPY: content})
            named = arrange(collection := self._collect(study, keys))
            files = self._free(board_files(collection, named)) if named or self.is_ours("leaderboard.md") else {}
            publish(self, files)
        self.report.standings = [*named.values()]
        written = {stem: f"{stem}.md" for stem in named} | ({"page": FRONT_PAGE} if named else {})
        self.report.written |= {what: self.path / name for what, name in written.items() if name in files}

    def _collect(self, study: BaseStudy, keys: set[tuple[str, str]]) -> Collection:
        problems, collection = Problems(), Collection(self.path.name, study if study.file else None)
        collection.add(self.path, problems)
        with problems.gather():
            collection.verified = read_verified(self.path)
        fingerprints, kept = {new.arm: new.fingerprint for new in self.report.results}, []
        for each in collection.stored:
            old = each.result
            if old.comparison_key in keys and fingerprints.get(old.arm, old.fingerprint) == old.fingerprint:
                kept.append(each)
            else:
                how = (
                    "by an earlier form of the arm"
                    if old.comparison_key in keys
                    else "on other data or another protocol"
                )
                problems.add(f"{self.path / result_name(old.arm, old.seed)} was made {how}.")
        self.report.notes += [f"Left off the leaderboard: {problem}" for problem in problems.found]
        return replace(collection, stored=kept)

    def _free(self, files: Files) -> Files:
        """Leaves out the files whose place a user's own file has taken, and notes each of them."""
        theirs = self.in_the_way(files)
        self.report.notes += [
            f"{self.path / name}: was not written by cleanslide, and is left as it was." for name in theirs
        ]
        return {name: content for name, content in files.items() if name not in theirs}
