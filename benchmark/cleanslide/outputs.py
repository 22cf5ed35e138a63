"""Writes files safely: a file appears whole or not at all, and a user's own file is never replaced."""

import csv
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cleanslide.cache.digests import file_digest
from cleanslide.errors import BadInput, shorten_list
from cleanslide.userfiles import as_bad_input

LEDGER = ".cleanslide"  # Lists the files that cleanslide wrote in a folder. An empty one claims the whole folder.
STAGING = ".cleanslide-partial"
_LEDGER_TITLE = "# The files that cleanslide wrote here, with their SHA-256. It replaces no others."
# Output from a git clone or from release 0.3.0 is in no ledger, so it is recognised by its name or its first bytes.
_OUR_NAMES = re.compile(r"study-as-run\.toml|analysis/(ladder|clear-space|activations|spectra)(-\d+)?\.png")
_OUR_HEADERS = re.compile(
    rb"(\xef\xbb\xbf)?(# (Leaderboard|Verdicts|Analysis): |rank,rank\.low,|Arm,Seed,|[\[{\s]+\"schema_version\":"
    rb"|\\begin\{table\}\\centering\\footnotesize\n\\caption\{Results on "
    rb'|<!doctype html>.*<meta name="generator" content="cleanslide">|\x89PNG.*tEXtcleanslide\x00)',
    re.DOTALL,
)

_ENCODING: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape"}

Files = dict[str, bytes | Path]  # Each file's path within a folder, and its content or the file to copy.


def write_atomically(path: Path, content: bytes | Path, flush: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, partial)
        else:
            partial.write_bytes(content)
        if flush:
            flush_file(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def check_writable(folder: Path) -> None:
    """Creates the folder and tries it, so that a bad `--out` is refused before the long work."""
    with as_bad_input(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def has_our_header(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_OUR_HEADERS.match(file.read(400)))
    return False


class OutputFolder:
    """A folder that a command writes to. Its ledger says which files are ours, and whether they have been edited."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._locked = False
        self.recorded = self._read_ledger()

    def _read_ledger(self) -> dict[str, list[str]]:
        """Returns the digests that each file may have. A file with none, such as a download, may have any content."""
        recorded: dict[str, list[str]] = {}
        with suppress(OSError, csv.Error), (self.path / LEDGER).open(newline="", **_ENCODING) as file:
            recorded |= {row[0]: row[1:] for row in csv.reader(file, "excel-tab") if row and row[0] != _LEDGER_TITLE}
        return {name: digests for name, digests in recorded.items() if ".." not in name.split("/") and name[:1] != "/"}

    def record(self, files: Mapping[str, list[str]]) -> None:
        self.recorded |= files
        rows = ([name, *digests] for name, digests in sorted(self.recorded.items()))
        # It is rewritten in place, because the lock is held on this very file.
        with (self.path / LEDGER).open("w", newline="", **_ENCODING) as file:
            csv.writer(file, "excel-tab", lineterminator="\n").writerows([[_LEDGER_TITLE], *rows])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes other commands on this folder wait. It can be nested."""
        if self._locked:
            yield
            return
        check_writable(self.path)
        with as_bad_input(self.path):
            ledger = (self.path / LEDGER).open("a")
        with ledger:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(ledger, fcntl.LOCK_EX)
            self._locked, self.recorded = True, self._read_ledger()
            try:
                self.record({})
                yield
            finally:
                self._locked = False

    def hand_over(self) -> None:
        """Makes the files the user's own data, which other commands find and never replace."""
        (self.path / LEDGER).unlink()

    def _is_unchanged(self, name: str) -> bool:
        digests = self.recorded.get(name)
        return digests is not None and (not digests or file_digest(self.path / name) in digests)

    def is_ours(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and bool(_OUR_NAMES.fullmatch(name) or has_our_header(path) or self._is_unchanged(name))

    def in_the_way(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.path / name).exists() and not self.is_ours(name)]

    def check_free_for(self, names: Iterable[str]) -> None:
        if theirs := self.in_the_way(names):
            raise BadInput(
                f"{self.path}/{shorten_list(theirs)}: was not written by cleanslide, or has been changed since. "
                "Move it, or give --out another folder."
            )

    def write(self, files: Files) -> None:
        """Writes the files in order, or none if a user's file is in the way. An edited file of ours is set aside."""
        digests = {
            name: file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
            for name, content in files.items()
        }
        with self.locked():
            self.check_free_for(files)
            before = {name: file_digest(self.path / name) for name in files if (self.path / name).exists()}
            changed = [name for name in files if before.get(name) != digests[name]]
            for name in changed:
                if name in before and self.recorded.get(name) and before[name] not in self.recorded[name]:
                    self.set_aside(name)
            for folder in {(self.path / name).parent for name in files}:
                for leftover in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
                    leftover.unlink()
            # The ledger lists both versions first, so that a killed command leaves nothing that looks like a user's.
            self.record({name: [digests[name], before.get(name, digests[name])] for name in changed})
            for name in changed:
                write_atomically(self.path / name, files[name], flush=name.endswith(".json"))
            self.record({name: [digest] for name, digest in digests.items()})

    def set_aside(self, name: str) -> Path:
        """Keeps a file under a name that no command reads."""
        path = self.path / name
        self.recorded.pop(name, None)
        return path.replace(path.with_name(f"{path.name}.{file_digest(path)[:6]}.stale"))

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of the files that are ours. An edited one is set aside instead."""
        with self.locked():
            for name in filter(self.is_ours, [*names]):
                if name in self.recorded and not self._is_unchanged(name):
                    self.set_aside(name)
                else:
                    (self.path / name).unlink()
                    self.recorded.pop(name, None)
            self.record({})

    def check_unused(self, last: str) -> None:
        """Refuses a folder unless it is new, is empty, or holds only what a killed `creating(last)` left."""
        names = [str(path.relative_to(self.path)) for path in self.path.rglob("*") if not path.is_dir()]
        found = (name for name in names if name != LEDGER and not name.startswith(f"{STAGING}/"))
        if self.path.is_file() or last in names or not all(map(self._is_unchanged, found)):
            raise BadInput(f"{self.path}: is there already, and is not written over. Give --out a new folder.")

    @contextmanager
    def creating(self, last: str) -> Iterator[Path]:
        """Yields a staging folder, whose files are moved in if the block succeeds. The file `last` marks them whole."""
        was_there, staging = self.path.exists(), self.path / STAGING
        with self.locked():
            self.check_unused(last)
            self.remove(self.recorded)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                names = [str(path.relative_to(staging)) for path in staging.rglob("*") if not path.is_dir()]
                self.record({name: [] for name in names})
                for name in sorted(names, key=lambda name: name == last):
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging / name).rename(self.path / name)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                if not self.recorded:
                    (self.path / LEDGER).unlink()
                    if not (was_there or any(self.path.iterdir())):
                        self.path.rmdir()
