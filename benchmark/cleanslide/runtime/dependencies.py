"""Tracks what a detector's output rests on beyond its folder: libraries, the user's modules, and other files.

These are known only once a task has run. So each stage of a detector has a record, to which its tasks add what they
used. A run takes up the record whose entries all still hold, or else starts a new one. The record's random name is the
stage's key, and so a change to anything in it misses the cache, in that stage and in all that follow.
"""

import json
import os
import re
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, lock, mark_used, read_record, write_record
from cleanslide.runtime.fingerprint import MAX_FILES, Libraries, code_digest, files_under, is_documentation

_FOLDER = "dependencies"
_UNSTABLE = "changed during a run"  # No later run matches this state.
_LEAK = (
    "A detector must not pass files between tasks, or a fold is scored by a fit that saw its own pixels. "
    "Keep a fit with save and load, and declare downloads under [weights]"
)
_USERS_OWN = ("module:", "source:", "file:", "named:")


@dataclass(frozen=True)
class Write:
    """The last time that a detector's task wrote to a file."""

    code: str
    task: str
    stamp: list[int]
    ended_ns: int
    saw_pixels: bool  # Whether the task had been given any pixels by then.
    seen: bool  # False if native code wrote the file, so that only its appearance showed it.


@dataclass(frozen=True)
class Dependencies:
    cache: Cache
    code: Path  # The copy of the detector's folder.
    program: str  # The digest of its code.
    device: str
    began_ns: int

    def open_record(self, libraries: Libraries, *inputs: object) -> Path:
        """Returns the record for a stage. `inputs` are all that the stage is known beforehand to depend on."""
        with lock(folder := self.cache.place(_FOLDER, *inputs)):
            for record in sorted(folder.glob("*.json")):
                states = read_record(record)
                if states is not None and all(
                    self.state(name, libraries) in (was, None) for name, was in states.items()
                ):
                    mark_used(record)
                    return record
            write_record(record := folder / f"{uuid.uuid4().hex}.json", {})
        return record

    def state(self, dependency: str, libraries: Libraries) -> str | None:
        """Returns the present state of a dependency, or None if it has turned out to be the detector's own output."""
        kind, _, name = dependency.partition(":")
        if kind in ("gpu", "void"):
            return self.device
        if kind == "library":
            return libraries.digest(name, self.cache)
        path = self.path_of(dependency, libraries)
        if kind in ("named", "listing") and (write := self.last_write(path)) and write.code == self.program:
            return None
        try:
            if kind == "listing":
                return digest(sorted(each.name for each in path.iterdir() if each.name != "__pycache__"))
            if not path.is_file() or not path.stat().st_size:  # An empty file is only a flag or a lock.
                return ""
            return code_digest(path, self.cache) if kind in ("module", "source") else self.cache.content_digest([path])
        except OSError:
            return ""

    def path_of(self, dependency: str, libraries: Libraries) -> Path:
        """A module is found by its name each time, since PYTHONPATH may now lead to another copy of it."""
        kind, _, name = dependency.partition(":")
        if kind == "library":
            return next(iter(libraries.entry_files(name)), self.code)
        if kind == "module":
            places = (place.parent / name for place in libraries.locate(re.split(r"\W", name)[0]))
            return next(filter(Path.is_file, places), self.code)
        return self.code / name

    def is_new(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size > 0 and path.stat().st_ctime_ns > self.began_ns

    def last_write(self, path: Path) -> Write | None:
        found = read_record(self.cache.place(_FOLDER, "write", os.path.realpath(path)))
        return Write(**found) if found else None

    def note_write(self, path: Path, write: Write) -> None:
        write_record(self.cache.place(_FOLDER, "write", os.path.realpath(path)), asdict(write))


def users_files(records: Iterable[Path]) -> list[str]:
    """Returns the digests of the user's modules and files that the records hold. Libraries are left out."""
    states = (each for record in records for each in (read_record(record) or {}).items())
    return sorted({state for name, state in states if name.startswith(_USERS_OWN)} - {"", _UNSTABLE})


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else []


class TaskAudit:
    """Reads one worker's audit log, and adds what the task used to a stage's record."""

    def __init__(
        self, dependencies: Dependencies, log: BinaryIO, roles: Mapping[str, str], named: Sequence[Path]
    ) -> None:
        """`roles` are the task's own folders, and `named` are the paths that its parameters name."""
        self._dependencies, self._log, self._roles = dependencies, log, roles
        self._task, self._began_ns = uuid.uuid4().hex, time.time_ns()
        self._events: dict[str, set[str]] = defaultdict(set, absent={str(path) for path in named if not path.exists()})
        self._written: dict[Path, tuple[bool, bool]] = {}
        self._overwritten: set[Path] = set()
        self._committed: set[tuple[Path, str]] = set()

    def collect(self, saw_pixels: bool, trusted: bool) -> None:
        """Reads the new events. A container's paths mean nothing here, so only its libraries are `trusted` to."""
        for line in self._log.readlines(1 << 24):
            with suppress(ValueError, TypeError):
                kind, name = map(str, json.loads(line))
                if name.startswith(self._roles["detector"]):
                    if kind == "read" and is_documentation(path := Path(os.path.normpath(name))):
                        self._events["own"].add(str(path.relative_to(self._roles["detector"])))
                elif kind in ("library", "gpu") or (trusted and not name.startswith(tuple(self._roles.values()))):
                    if kind == "written":
                        self._written[Path(name)] = saw_pixels, True
                    else:
                        self._events["reread" if kind == "read" and Path(name) in self._written else kind].add(name)
        for path in map(Path, self._events["absent"]):
            if (
                path not in self._written
                and self._dependencies.is_new(path)
                and not self._dependencies.last_write(path)
            ):
                self._written[path] = saw_pixels, False

    def note_writes(self) -> None:
        dependencies = self._dependencies
        for path, (saw_pixels, seen) in self._written.items():
            other = dependencies.last_write(path)
            if other and other.task != self._task and other.saw_pixels and other.ended_ns > self._began_ns:
                self._overwritten.add(path)
            for place in (path, path.parent):  # The folder's listing changes too.
                write = Write(dependencies.program, self._task, _stamp(place), time.time_ns(), saw_pixels, seen)
                dependencies.note_write(place, write)

    def commit(self, record: Path, fit_record: Path, named: Sequence[Path]) -> str | None:
        """Returns why the task's output must not be stored, if there is a reason. `named` are the stage's own paths."""
        dependencies, libraries = self._dependencies, Libraries()
        leaked = next(self._leaks(named), None)
        self.note_writes()
        leaked = leaked or next((path for path in self._overwritten if str(path) in self._events["reread"]), None)
        if leaked:
            self._void(record, fit_record)
            return f"read {leaked}, which it had written in another task. {_LEAK}"
        in_folders = {name for path in named if path.is_dir() for name in _contents(path)}
        direct = {*self._used(named, libraries)}
        with lock(record.parent):
            if (states := read_record(record)) is None:
                return "lost its record of dependencies from the cache. Run the command again"
            before = dict(states)
            for name in sorted(name for name in direct | in_folders if (record, name) not in self._committed):
                if (state := dependencies.state(name, libraries)) is None or states.get(name) in (state, _UNSTABLE):
                    continue
                is_new = dependencies.is_new(path := dependencies.path_of(name, libraries)) and name[:4] != "own:"
                if name.startswith("listing:") and name in states:
                    state = _UNSTABLE
                elif name in states or (is_new and name in direct):
                    break
                states[name] = _UNSTABLE if is_new else state
            else:
                self._committed |= {(record, name) for name in direct if name.startswith("library:")}
                if states != before:
                    write_record(record, states)
                return None
        if not name.startswith(("file:", "named:")):
            return f"uses {name.partition(':')[2]}, which changed after the run began. Run the command again"
        self._void(fit_record)  # If a fit wrote the file unseen, it must run again and be caught again.
        return (
            f"read {path}, which changed after the run began. If you changed it, run the command again. If not: {_LEAK}"
        )

    def _leaks(self, named: Sequence[Path]) -> Iterator[Path]:
        """Yields the files that this task read, and that another task wrote after it had been given pixels."""
        read = self._events["read"]
        for path in sorted({*map(Path, read | self._events["probed"]), *named}):
            write = self._dependencies.last_write(path)
            if write and write.task != self._task and write.saw_pixels and path.is_file() and path.stat().st_size:
                # What Python wrote would be read by Python, so a look at whether it exists is not yet a read.
                unchanged = write.stamp == _stamp(path) or self._dependencies.is_new(path)
                if unchanged and (str(path) in read or (not write.seen and path not in self._written)):
                    yield path

    def _used(self, named: Sequence[Path], libraries: Libraries) -> Iterator[str]:
        events = self._events
        yield from (f"{kind}:{name}" for kind in ("library", "gpu", "own") for name in events[kind])
        yield from (f"listing:{name}" for name in events["listed"])
        yield from (f"named:{name}" for name in {*events["probed"], *events["absent"], *map(str, named)})
        for path in map(Path, events["read"]):
            # A file that the detector made before it saw any pixels, such as a download, is its own business.
            write = self._dependencies.last_write(path)
            if not (write and write.code == self._dependencies.program and not write.saw_pixels):
                yield f"file:{path}"
        for name in events["import"] - sys.stdlib_module_names:
            if not libraries.locate(name):  # Installing an optional library may change what the detector does.
                yield f"library:{name}"
        for file in map(Path, events["source"]):
            found = (each for each in (file, *file.parents) if each in libraries.locate(each.name.partition(".")[0]))
            if not (top := next(found, None)):
                yield f"source:{file}"
            elif libraries.is_installed(name := top.name.partition(".")[0]):
                yield f"library:{name}"
            else:
                yield f"module:{file.relative_to(top.parent)}"

    def _void(self, *records: Path) -> None:
        for record in records:
            with lock(record.parent):
                write_record(record, (read_record(record) or {}) | {"void:": _UNSTABLE})


def _contents(folder: Path) -> list[str]:
    """A folder with very many files is taken for a data store. Only the files that Python opens in it are tracked."""
    files = [*islice(files_under(folder), MAX_FILES + 1)]
    files = files if len(files) <= MAX_FILES else []
    return [f"listing:{folder}", *(name for file in files for name in (f"named:{file}", f"listing:{file.parent}"))]
