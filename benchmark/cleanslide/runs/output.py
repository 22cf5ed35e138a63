"""The folder that a run writes to."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.boards.collection import Collection, read_verified
from cleanslide.boards.markdown import verdicts_page
from cleanslide.boards.publishing import FRONT_PAGE, arrange, board_files, publish
from cleanslide.cache.digests import code_digest, file_digest, slug
from cleanslide.cache.store import MARKER, Cache, write_atomically
from cleanslide.counts.judging import Judgement
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import read_result, write_result
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.plan import Executor, Plan, complete
from cleanslide.runs.planning import trial_goal
from cleanslide.runs.report import Report
from cleanslide.runs.tasks import OVERLAY_FILE, DrawOverlay, EntryTask
from cleanslide.userfiles import blaming
from cleanslide.verdicts.design import STUDY_COPY
from cleanslide.verdicts.tasks import AnyStudy


def prove_writable(folder: Path) -> None:
    """Before any work is done."""
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@dataclass(frozen=True)
class OutFolder:
    path: Path
    label: str | None  # Verdicts and overlays of another lineup go beside a study's own, not over them.

    def result_file(self, arm: str, seed: int | None) -> Path:
        return self.path / "results" / (slug(arm) + ("" if seed is None else f".seed{seed}") + ".json")

    def prepare(self, detectors: Iterable[Path]) -> None:
        """Proves that the folder can be written before any work is done, and keeps it out of detectors' digests."""
        around = [folder for folder in detectors if self.path.resolve().is_relative_to(folder)]
        if self.path.resolve() in around:
            raise BadInput(f"{self.path}: is a detector's own folder. Give --out a folder inside or beside it.")
        prove_writable(self.path / "results")
        if around:
            (self.path / MARKER).touch()

    def check_room(self, trials: Sequence[tuple[str, int | None, str]], problems: Problems) -> None:
        """A result may replace an earlier one of the same arm on the same data set, and nothing else."""
        if self.path.is_file():
            problems.add(f"{self.path}: is a file. Give --out a folder.")
        files = [self.result_file(arm, seed) for arm, seed, _ in trials]
        if len({file.name.casefold() for file in files}) < len(files):
            problems.add("Two arms have names that differ only in case, and would share a file. Rename one.")
        for file, (_, _, dataset) in zip(files, trials, strict=True):
            with problems.gather():
                if file.exists() and (other := read_result(file).dataset.name) != dataset:
                    problems.add(f"{file}: is a result on the data set '{other}'. Give --out another folder.")

    def set_aside(self, arm: str, seed: int | None, report: Report) -> None:
        """Keeps an earlier result, under a name by which it cannot pass for the new one."""
        if (file := self.result_file(arm, seed)).exists():
            kept = file.replace(file.with_suffix(f".{file_digest(file)[:6]}.stale"))
            report.notes.append(f"An earlier result of {arm} is now {kept}.")

    def note_failures(
        self, trials: Iterable[tuple[str, int]], failures: Mapping[str, Exception], report: Report
    ) -> None:
        for arm, seed in trials:
            if error := failures.get(goal := trial_goal(arm, seed)):
                report.failures[goal] = str(error)
                self.set_aside(arm, seed, report)

    def write(self, report: Report) -> None:
        for result in report.results:
            file = self.result_file(result.arm, result.seed)
            if file.exists() and read_result(file).makings != result.makings:
                self.set_aside(result.arm, result.seed, report)
            write_result(result, file)
            report.written["results"] = self.path / "results"
        name = f"verdicts-{slug(self.label)}" if self.label else "verdicts"
        data, page = self.path / f"{name}.json", self.path / f"{name}.md"
        if report.verdicts:
            verdicts = [verdict.model_dump(mode="json") for verdict in report.verdicts]
            write_atomically(data, (json.dumps(verdicts, indent=2, allow_nan=False) + "\n").encode())
            write_atomically(page, verdicts_page(report.verdicts, report.tables))
            report.written["verdicts"] = page
        elif data.exists():
            for file in filter(Path.exists, (data, page)):
                file.replace(file.with_name(file.name + ".stale"))

    def write_board(self, report: Report, study: AnyStudy, terms: set[tuple[str, str]]) -> None:
        """Of every result in the folder that was made on the same terms, so that an entrant joins the others."""
        if study.file:
            copy, beside, content = self.path / STUDY_COPY, self.path / "study.toml", study.file.read_bytes()
            if beside.is_file() and beside.read_bytes() == content:
                copy.unlink(missing_ok=True)
            else:
                write_atomically(copy, content)
        problems = Problems()
        collection = Collection(self.path.name, study if study.file else None)
        collection.add(self.path, problems)
        with problems.gather():
            collection.verified = read_verified(self.path)
        report.notes += [f"Left off the leaderboard: {problem}" for problem in problems.found]
        for each in [*collection.stored]:
            old = each.result
            if old.makings[:2] not in terms:
                why = "on other data or another protocol"
            elif any(new.arm == old.arm and new.makings != old.makings for new in report.results):
                why = "by an earlier form of the arm"
            else:
                continue
            collection.stored = [other for other in collection.stored if other is not each]
            report.notes.append(f"Left off the leaderboard: {self.result_file(old.arm, old.seed)} was made {why}.")
        named = arrange(collection)
        if named or (self.path / "leaderboard.md").exists():
            kept = publish(self.path, board_files(collection, named))
            report.notes += [f"{path}: was not written by cleanslide, and is left as it was." for path in kept]
        report.standings = [*named.values()]
        report.written |= (
            {stem: self.path / f"{stem}.md" for stem in named} | {"page": self.path / FRONT_PAGE} if named else {}
        )

    def write_overlays(
        self,
        arms: Mapping[str, Sequence[Judgement]],
        cohort: Cohort,
        test_on: str | None,
        cache: Cache,
        executor: Executor,
    ) -> Path:
        code = code_digest("boards/artifact/overlay.py", "boards/drawing.py")
        label, tasks = cohort.dataset_record.label, {}
        for name, layout in cohort.layouts.items():
            shown = tuple(
                (arm, each) for arm, folds in arms.items() for each in folds if each.fold == layout.slide.fold
            )
            entry = cache.entry("overlays", code, name, label, [(arm, each.entry.key) for arm, each in shown])
            tasks[name] = DrawOverlay(entry, layout, shown, label)
        folder = self.path / "overlays" / (slug(self.label) if self.label else "")
        self.write_pictures(tasks, folder / (slug(cohort.dataset.name) if test_on else ""), executor)
        return folder

    def write_pictures(self, tasks: Mapping[str, EntryTask], folder: Path, executor: Executor) -> Path:
        plan = Plan()
        for name, task in tasks.items():
            plan.add(task, goal=name)
        complete(executor, plan)
        for name, task in tasks.items():
            write_atomically(folder / f"{name}.png", (task.entry.path / OVERLAY_FILE).read_bytes())
        return folder
