"""Entries on disk: each is a folder that is either whole or absent."""

import fcntl
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from cleanslide.cache.digests import digest, file_digest
from cleanslide.userfiles import blaming

# A folder that holds this file is the harness's own, and so no part of a detector that it lies in.
MARKER = ".cleanslide"
DOWNLOADS = "downloads"
_IN_USE = "in-use.lock"
_INDEX = "entry.json"
_SETTLED_NS = 2_000_000_000
_DATE_SLACK_S = 3600


def write_atomically(path: Path, content: bytes, flush: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        if flush:
            _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def stamps_of(files: Sequence[Path]) -> list[tuple[str, int, int, int, int]]:
    """What changes when a file does. No tool can set ctime back, as `cp -p` and rsync do with mtime."""
    stats = ((str(file.absolute()), file.stat()) for file in files)
    return [(name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def lock(path: Path) -> FileLock:
    """A lock between runs. The system frees it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(path.name + ".lock"))


@dataclass
class Draft:
    """An entry in the making: files go in `path`, and what JSON can hold, provenance among it, in `facts`."""

    path: Path
    facts: dict[str, Any]
    unlisted: bool = False  # Its files are too many to check each time that it is used.


@dataclass(frozen=True)
class Entry:
    path: Path

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def facts(self) -> dict[str, Any]:
        return self._index()["facts"]

    @property
    def done(self) -> bool:
        # Clusters purge scratch space file by file, so a folder that is there may not be whole.
        try:
            whole = all((self.path / name).stat().st_size == size for name, size in self._index()["sizes"].items())
        except (OSError, ValueError):
            return False
        # Pruning goes by the folder's date. In a shared cache, it may be another user's to set.
        with suppress(OSError):
            if whole and time.time() - self.path.stat().st_mtime > _DATE_SLACK_S:
                os.utime(self.path)
        return whole

    def _index(self) -> dict[str, Any]:
        return json.loads((self.path / _INDEX).read_bytes())

    @contextmanager
    def drafting(self) -> Iterator[Draft | None]:
        """A draft that becomes the entry if the block ends well; None if it is there, or another run just made it."""
        with lock(self.path):
            if self.done:
                yield None
                return
            for leftover in [self.path, *self.path.parent.glob(f"{self.key}.*.partial")]:
                shutil.rmtree(leftover, ignore_errors=True)
            draft = Draft(self.path.with_name(f"{self.key}.{uuid.uuid4().hex}.partial"), {})
            draft.path.mkdir()
            try:
                yield draft
                found = () if draft.unlisted else draft.path.rglob("*")
                files = [file for file in found if file.is_file() and not file.is_symlink()]
                for file in files:
                    _flush(file)
                sizes = {str(file.relative_to(draft.path)): file.stat().st_size for file in files}
                write_atomically(draft.path / _INDEX, json.dumps({"sizes": sizes, "facts": draft.facts}).encode())
                draft.path.rename(self.path)
            finally:
                shutil.rmtree(draft.path, ignore_errors=True)

    def ensure(self, make: Callable[[Draft], object]) -> "Entry":
        if not self.done:
            with self.drafting() as draft:
                if draft:
                    make(draft)
        return self


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def open(cls, root: str | Path | None = None) -> "Cache":
        path = Path(root or os.environ.get("CLEANSLIDE_CACHE") or platformdirs.user_cache_dir("cleanslide"))
        path = path.expanduser().absolute()
        with blaming(f"cache {path}"):
            write_atomically(path / MARKER, b"")
        return cls(path)

    @contextmanager
    def temporary(self) -> Iterator["Cache"]:
        """An empty cache inside this one, and so on a disk that is large and that compute nodes reach."""
        with tempfile.TemporaryDirectory(prefix="temporary-", dir=self.root, ignore_cleanup_errors=True) as folder:
            yield Cache(Path(folder))

    def entry(self, stage: str, *inputs: object) -> Entry:
        """The place of a stage's output. `inputs` must hold everything that the output depends on."""
        return Entry(self.root / stage / digest(stage, *inputs))

    def tree_digest(self, root: Path) -> str:
        """Of a file, or of everything under a folder, where a link counts by what it says and is not followed."""
        if not root.is_dir():
            return self.content_digest([root])
        paths = sorted(Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files)
        names = [(str(path.relative_to(root)), path.is_symlink() and str(path.readlink())) for path in paths]
        readable = [path for path in paths if not path.is_symlink() and path.is_file() and os.access(path, os.R_OK)]
        return digest(names, self.content_digest(readable))

    def content_digest(self, files: Sequence[Path]) -> str:
        """A digest of the files' bytes, remembered until one of them is touched, since slides run to gigabytes.

        Of one file, it is the SHA-256.
        """
        return self.remembered(
            files, "sha256", lambda: file_digest(files[0]) if len(files) == 1 else digest([*map(file_digest, files)])
        )

    def remembered(self, files: Sequence[Path], kind: str, compute: Callable[[], str]) -> str:
        memo = self.root / "digests" / digest(kind, stamps_of(files))
        if memo.exists():
            return memo.read_text()
        # A second write within one tick of the file system's clock would leave the same stamp.
        settled = all(time.time_ns() - file.stat().st_ctime_ns > _SETTLED_NS for file in files)
        found = compute()
        if settled:
            write_atomically(memo, found.encode())
        return found

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[None]:
        """Runs share the cache, and pruning needs it alone: it raises BlockingIOError rather than wait."""
        path = self.root / _IN_USE
        if not path.exists():
            path.touch()
        with path.open("r+b" if alone else "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if the caller has forked meanwhile.
