"""Finds what a board is made from: runs' folders, their studies, and the maintainers' list."""

import gc
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cleanslide.boards.entries import Stored
from cleanslide.cache.digests import slug
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import read_result
from cleanslide.userfiles import blaming, read_text
from cleanslide.verdicts.design import STUDY_COPY
from cleanslide.verdicts.tasks import AnyStudy, read_any_study
from cleanslide.verdicts.verdict import Verdict

VERIFIED_FILE = "verified.txt"


@dataclass
class Collection:
    """The results of one study, or of none."""

    name: str
    study: AnyStudy | None
    folders: list[Path] = field(default_factory=list)
    stored: list[Stored] = field(default_factory=list)
    verified: set[str] = field(default_factory=set)
    recorded: list[Verdict] = field(default_factory=list)  # Only their questions are used. The answers are made again.

    def add(self, folder: Path, problems: Problems) -> None:
        self.folders.append(folder)
        with _without_collecting():
            for file in result_files(folder):
                with problems.gather():
                    self.stored.append(read_stored(file))
        for file in sorted(folder.glob("verdicts*.json")):
            with problems.gather():
                self.recorded += _recorded(file)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Results are millions of small objects with no cycles, which Python's collector would go over again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def result_files(folder: Path) -> list[Path]:
    if (folder / "results").is_dir():
        return sorted((folder / "results").glob("*.json"))
    return [file for file in sorted(folder.glob("*.json")) if not file.name.startswith("verdicts")]


def read_stored(file: Path) -> Stored:
    return Stored.of(read_result(file), file, hashlib.sha256(file.read_bytes()).hexdigest())


def study_in(folder: Path) -> AnyStudy | None:
    """The one that the folder was run under, or else the one that lies in it."""
    folder = folder.parent if folder.name == "results" else folder
    path = next((folder / name for name in (STUDY_COPY, "study.toml") if (folder / name).is_file()), None)
    return read_any_study(path) if path else None


def find_collections(folders: Sequence[Path], study: str | Path | None) -> tuple[list[Collection], bool]:
    """And whether they are to lie in folders of their own. A folder of runs' folders stands for those."""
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
    given, studies = read_any_study(study) if study else None, {}
    for run in {run.resolve(): run for run in runs}.values():
        with problems.gather():
            studies[run] = given or study_in(run)
    digests = {found.record.digest for found in studies.values() if found and found.record}
    collections: dict[object, Collection] = {}
    for run, found in studies.items():
        # Runs of no study join the only one that there is.
        key = (
            run
            if nested
            else found.record.digest
            if found and found.record
            else min(digests)
            if len(digests) == 1
            else ""
        )
        collection = collections.setdefault(key, Collection(slug(run.resolve().name), found))
        collection.study = collection.study or found
        collection.add(run, problems)
    names = [each.name.casefold() for each in collections.values()]
    if len(set(names)) < len(names):
        problems.add("Two folders of different studies have one name. Rename one, or make their boards apart.")
    for each in collections.values():
        if len({one.result.task for one in each.stored} | {study.design.task for study in [each.study] if study}) > 1:
            problems.add(f"{each.folders[0]}: its results and study are not all of one task. Make their boards apart.")
        if not (each.stored or each.study or nested or problems.found):
            problems.add(f"{each.folders[0]}: has no results.")
    problems.raise_any()
    return [*collections.values()], nested or len(collections) > 1


def read_verified(out: Path, given: str | Path | None = None) -> set[str]:
    """As `sha256sum` writes it. It is the publisher's list, so it is sought by the board, never by the results."""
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


def _recorded(path: Path) -> list[Verdict]:
    try:
        with blaming(path):
            return [Verdict.model_validate(each) for each in json.loads(read_text(path))]
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path}: not a list of verdicts: {error}.") from None
