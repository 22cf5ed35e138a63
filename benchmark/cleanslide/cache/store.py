"""The cache's entries. Each is a folder that is either whole or absent."""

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
from typing import Any, ClassVar, Self

import numpy as np
import platformdirs
from filelock import FileLock

from cleanslide.cache.digests import digest, file_digest
from cleanslide.cache.stages import STAGE_VERSIONS
from cleanslide.errors import BadInput
from cleanslide.outputs import LEDGER, flush_file, write_atomically
from cleanslide.userfiles import as_bad_input

DOWNLOADS = "downloads"
_INDEX = "entry.json"
_SETTLED_NS = 2_000_000_000
_DATE_SLACK_S = 3600
_SAMPLE_BYTES = 4096

Stamps = tuple[tuple[str, int, int, int, int], ...]


def stamps_of(files: Sequence[Path]) -> Stamps:
    """Returns what changes when a file does. `cp -p` and rsync keep mtime, but no tool can set ctime back."""
    stats = ((str(file.absolute()), file.stat()) for file in files)
    return tuple((name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats)


def lock(path: Path) -> FileLock:
    """Returns a lock between runs. The system frees it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(path.name + ".lock"))


def read_record(path: Path) -> Any:
    """Reads a small JSON file of the cache. Returns None if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_record(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value).encode())


def mark_used(path: Path) -> None:
    """Updates the date that pruning goes by. In a shared cache, the file may belong to another user."""
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _DATE_SLACK_S:
            os.utime(path)


def is_blank(path: Path) -> bool:
    """Whether a file is empty or all zeros, as a crash or a full disk can leave it. It usually reads one block."""
    with path.open("rb", buffering=0) as file:
        return not any(block.strip(b"\0") for block in iter(lambda: file.read(_SAMPLE_BYTES), b""))


@dataclass
class Draft:
    """An entry that is being written. Files go in `path`, and values that JSON can hold go in `facts`."""

    path: Path
    facts: dict[str, Any]
    unlisted: bool = False  # Set this if there are too many files to check each time that the entry is used.


@dataclass(frozen=True)
class Entry:
    path: Path

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def facts(self) -> dict[str, Any]:
        return json.loads((self.path / _INDEX).read_bytes())["facts"]

    @property
    def done(self) -> bool:
        # Clusters purge scratch space file by file, so a folder that exists may not be whole.
        try:
            index = read_record(self.path / _INDEX)
            for name, size in index["sizes"].items():
                file = self.path / name
                if file.stat().st_size != size or (size and name not in index.get("blank", ()) and is_blank(file)):
                    return False
        except (OSError, TypeError):
            return False
        mark_used(self.path)
        return True

    @contextmanager
    def writing(self) -> Iterator[Draft | None]:
        """Yields a draft that becomes the entry if the block succeeds, or None if the entry already exists."""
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
                files = {str(f.relative_to(draft.path)): f for f in found if f.is_file() and not f.is_symlink()}
                for file in files.values():
                    flush_file(file)
                sizes = {name: file.stat().st_size for name, file in files.items()}
                blank = [name for name, file in files.items() if is_blank(file)]
                write_record(draft.path / _INDEX, {"sizes": sizes, "blank": blank, "facts": draft.facts})
                draft.path.rename(self.path)
            finally:
                shutil.rmtree(draft.path, ignore_errors=True)

    def ensure(self, make: Callable[[Draft], object]) -> "Entry":
        if not self.done:
            with self.writing() as draft:
                if draft:
                    make(draft)
        return self


class ArrayRecord:
    """The base of a data class of arrays that is stored as one file of an entry."""

    FILE: ClassVar[str]

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / cls.FILE) as arrays:
            return cls(**arrays)

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / self.FILE, **vars(self))


@dataclass(frozen=True)
class HashedFiles:
    """Input files and their digest, which is only valid for as long as they stay unchanged."""

    files: tuple[Path, ...]
    digest: str
    stamps: Stamps
    cache: "Cache"

    @contextmanager
    def reading(self) -> Iterator[Stamps]:
        """Wraps every read of the files, so that other content is never stored under this digest."""
        before = stamps_of(self.files)
        if before == self.stamps or self.cache.content_digest(self.files) == self.digest:
            yield before
            if stamps_of(self.files) == before:
                return
        raise BadInput(f"{self.files[0]}: changed after the run began. Run the command again.")


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def open(cls, root: str | Path | None = None) -> "Cache":
        path = Path(root or os.environ.get("CLEANSLIDE_CACHE") or platformdirs.user_cache_dir("cleanslide"))
        path = path.expanduser().absolute()
        with as_bad_input(f"cache {path}"):
            write_atomically(path / LEDGER, b"", flush=False)
        return cls(path)

    @contextmanager
    def temporary(self) -> Iterator["Cache"]:
        """Yields an empty cache inside this one, where the disk is large and compute nodes can reach it."""
        with tempfile.TemporaryDirectory(prefix="temporary-", dir=self.root, ignore_cleanup_errors=True) as folder:
            yield Cache(Path(folder))

    def place(self, folder: str, *inputs: object) -> Path:
        """Returns the path for something that belongs to no stage, and so has no version."""
        return self.root / folder / digest(folder, *inputs)

    def entry(self, stage: str, *inputs: object) -> Entry:
        """Returns the entry for a stage's output. `inputs` must hold everything that the output depends on."""
        return Entry(self.place(stage, STAGE_VERSIONS[stage], *inputs))

    def tree_digest(self, root: Path) -> str:
        """Returns the digest of a file or of a whole folder. A link counts by its text, and is not followed."""
        if not root.is_dir():
            return self.content_digest([root])
        paths = sorted(Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files)
        names = [(str(path.relative_to(root)), path.is_symlink() and str(path.readlink())) for path in paths]
        readable = [path for path in paths if not path.is_symlink() and path.is_file() and os.access(path, os.R_OK)]
        return digest(names, self.content_digest(readable))

    def hashed(self, *files: Path) -> HashedFiles:
        with as_bad_input(files[0]):
            stamps = stamps_of(files)
            return HashedFiles(files, self.content_digest(files), stamps, self)

    def content_digest(self, files: Sequence[Path]) -> str:
        """Returns a digest of the files' bytes. For one file it is the SHA-256."""
        return self.remembered(
            files, "sha256", lambda: file_digest(files[0]) if len(files) == 1 else digest([*map(file_digest, files)])
        )

    def remembered(self, files: Sequence[Path], kind: str, compute: Callable[[], str]) -> str:
        """Remembers a digest until one of the files is touched, because slides run to gigabytes."""
        memo = self.place("digests", kind, stamps := stamps_of(files))
        if isinstance(found := read_record(memo), str):
            return found
        # A second write within one tick of the file system's clock would leave the same stamp.
        settled = all(time.time_ns() - changed_ns > _SETTLED_NS for *_, changed_ns in stamps)
        found = compute()
        if settled:
            write_record(memo, found)
        return found

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[None]:
        """Runs share the cache. Pruning needs it `alone`, and gets BlockingIOError if a run is using it."""
        path = self.root / "in-use.lock"
        if not path.exists():
            path.touch()
        with path.open("r+b" if alone else "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if the caller has forked meanwhile.
