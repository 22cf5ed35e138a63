"""Finds what a board is made from: runs' folders, their studies, and the maintainers' list."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cleanslide.cache.digests import file_digest, slug
from cleanslide.errors import BadInput, Problems
from cleanslide.reports.standings import StoredResult
from cleanslide.results.base import recounted
from cleanslide.results.files import read_result, result_files
from cleanslide.results.study import BaseStudy, read_study, study_in
from cleanslide.tracks import get_track
from cleanslide.userfiles import read_text

VERIFIED_FILE = "verified.txt"


@dataclass
class Collection:
    """The results of one study, or of none."""

    name: str
    study: BaseStudy | None
    folders: list[Path] = field(default_factory=list)
    stored: list[StoredResult] = field(default_factory=list)
    verified: set[str] = field(default_factory=set)
    recorded: list[Any] = field(default_factory=list)  # Stored verdicts. A board asks their questions again.

    def add(self, folder: Path, problems: Problems) -> None:
        self.folders.append(folder)
        with _without_collecting():
            for file in result_files(folder):
                with problems.gather():
                    result = read_result(file)
                    self.stored.append(
                        StoredResult(result, recounted(result, file), file.parent.parent, file_digest(file))
                    )
        for file in sorted(folder.glob("verdicts*.json")) if self.stored else ():
            with problems.gather():
                self.recorded += get_track(self.stored[0].result.task).view.read_verdicts(file)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses the garbage collector, which would otherwise scan millions of small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def find_collections(folders: Sequence[Path], study: str | Path | None) -> tuple[list[Collection], bool]:
    """Returns the collections, and whether each needs its own folder. A folder may hold several runs' folders."""
    problems, runs, nested = Problems(), [], False
    for folder in folders:
        if not folder.is_dir():
            problems.add(f"{folder}: not a folder. Give the folder that a run wrote to.")
        elif (folder / "results").is_dir() or (folder / "study.toml").is_file() or result_files(folder):
            runs.append(folder)
        elif inside := sorted({path.parent for name in ("results", "study.toml") for path in folder.glob(f"*/{name}")}):
            runs, nested = runs + inside, True
        else:
            problems.add(f"{folder}: has no results, and no folder that has.")
    given, studies = read_study(study) if study else None, {}
    for run in {run.resolve(): run for run in runs}.values():
        with problems.gather():
            studies[run] = given or study_in(run)
    digests = {found.record.digest for found in studies.values() if found and found.record}
    collections: dict[object, Collection] = {}
    for run, found in studies.items():
        # A run that has no study joins the only study, if there is just one.
        key = found.record.digest if found and found.record else min(digests) if len(digests) == 1 else ""
        collection = collections.setdefault(run if nested else key, Collection(slug(run.resolve().name), found))
        collection.study = collection.study or found
        collection.add(run, problems)
    names = [each.name.casefold() for each in collections.values()]
    if len(set(names)) < len(names):
        problems.add("Two folders of different studies have one name. Rename one, or make their boards apart.")
    for each in collections.values():
        if len({one.result.task for one in each.stored} | {study.task for study in [each.study] if study}) > 1:
            problems.add(f"{each.folders[0]}: its results and study are not all of one task. Make their boards apart.")
        if not (each.stored or each.study or nested or problems.found):
            problems.add(f"{each.folders[0]}: has no results.")
    problems.raise_any()
    return [*collections.values()], nested or len(collections) > 1


def read_verified(out: Path, given: str | Path | None = None) -> set[str]:
    """Reads the maintainers' list, as `sha256sum` writes it. It is looked for beside the board, never the results."""
    nearby = (folder / VERIFIED_FILE for folder in (out, out.resolve().parent))
    if not (path := Path(given) if given else next(filter(Path.is_file, nearby), None)):
        return set()
    found = set()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := re.match(r"\s*([0-9a-fA-F]{64})\b", line):
            found.add(match[1].lower())
        elif line.strip() and not line.lstrip().startswith("#"):
            raise BadInput(f"{path}, line {number}: does not begin with a result file's SHA-256.")
    return found
