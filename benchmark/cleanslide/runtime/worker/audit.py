"""Logs the code that a detector loads and the files that it names, so that the harness knows what its output rests on.

Each line of the log is a kind of event and a name. A file that a library picks for itself is not logged.
"""

from __future__ import annotations

import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from . import STARTUP_MODULES

_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")
_NOT_THE_DETECTOR = ("<", sysconfig.get_path("stdlib") + "/", str(Path(__file__).parent))
_VARIADIC = 0x04, 0x08  # A code object's flags for *args and **kwargs.
_EVENTS = {"open", "exec", "import", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect"}


def _is_library(file: str) -> bool:
    return file.startswith(_NOT_THE_DETECTOR) or bool(_INSTALLED.search(file))


def _paths_in(value: Any, depth: int = 3) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        if len(text := os.path.expanduser(value)) > 1:  # noqa: PTH111
            yield os.path.abspath(text)  # noqa: PTH100
    elif depth and type(value) in (list, tuple, dict):
        for item in islice(value.values() if isinstance(value, dict) else value, 50):
            yield from _paths_in(item, depth - 1)


class Audit:
    def __init__(self, scratch: Path) -> None:
        self._log, self._scratch = os.open(scratch / "audit.log", os.O_WRONLY | os.O_APPEND), str(scratch)
        self._logged: set[tuple[str, str]] = set()
        self._modules = set(STARTUP_MODULES)

    def start(self, code: str, parameters: list[str]) -> None:
        """`code` is the detector's folder, and `parameters` are the paths that its parameters name."""
        self._code, self._parameters = code, tuple(parameters)
        sys.addaudithook(self._hook)
        # Native code opens files unseen, but Python code often asks first whether they exist.
        for owner, name in ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file")):
            setattr(owner, name, self._probing(getattr(owner, name)))

    def _probing(self, test: Callable[..., bool]) -> Callable[..., bool]:
        def probe(path: Any, **options: Any) -> bool:
            found = test(path, **options)
            with suppress(Exception):
                self._file(path, "probed" if found else "absent")
            return found

        return probe

    def log(self, kind: str, name: str) -> None:
        if (kind, name) not in self._logged:
            self._logged.add((kind, name))
            os.write(self._log, json.dumps([kind, name]).encode() + b"\n")

    def log_modules(self) -> None:
        """Finds what no event shows: extension modules, and those that were imported before the fork."""
        for name in [*sys.modules.copy().keys() - self._modules]:
            self._modules.add(name)
            with suppress(Exception):
                self._source(object.__getattribute__(sys.modules[name], "__dict__")["__file__"])

    def _source(self, file: str) -> None:
        if installed := _INSTALLED.search(file):
            self.log("library", installed[1])
        elif file.startswith("/") and not _is_library(file):
            self.log("source", file)

    def _hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        with suppress(Exception):  # An error here would stop the detector's own call.
            if event == "exec":
                self._source(arguments[0].co_filename)
            elif event == "import":
                if not _is_library(sys._getframe(1).f_code.co_filename):
                    self.log("import", arguments[0].partition(".")[0])
            elif event == "os.rename":
                self._file(arguments[1], "written")
            elif event.startswith("os."):
                self._file(arguments[0], "listed")
            else:
                flags = arguments[2] if event == "open" else os.O_RDWR
                reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                read = ["read" if os.access(arguments[0], os.F_OK) else "absent"] if reads else []
                self._file(arguments[0], *read, *(["written"] if flags & (os.O_WRONLY | os.O_RDWR) else []))

    def _file(self, name: Any, *kinds: str) -> None:
        path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        if path.startswith((self._scratch, "/proc/", "/sys/")) or _is_library(path):
            return
        if path.startswith(self._parameters) or (self._was_named(path) and not self._is_library_cache(path)):
            for kind in kinds:
                self.log(kind, path)

    def _was_named(self, path: str) -> bool:
        """Whether the detector's own code opened the path, or passed it to the library call that did."""
        frame, called = sys._getframe().f_back, None
        while frame and _is_library(frame.f_code.co_filename):
            called = called if frame.f_code.co_filename == __file__ else frame
            frame = frame.f_back
        if not (frame and called):
            return bool(frame)
        code, values = called.f_code, called.f_locals
        count = code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & flag) for flag in _VARIADIC)
        given = _paths_in([values.get(name) for name in code.co_varnames[:count]])
        return any(path.startswith(each) or each.startswith(f"{path}/") for each in given)

    def _is_library_cache(self, path: str) -> bool:
        """Whether the path lies in a folder such as ~/.cache/torch, which is named after a library that is loaded."""
        cache_home = re.escape(os.environ.get("XDG_CACHE_HOME") or "/.cache")
        for name in re.findall(rf"(?:{cache_home}/|/\.cache/|/\.config/|/\.)(\w+)(?=/)", path):
            file = getattr(sys.modules.get(name), "__file__", None)
            if file and not file.startswith(self._code) and name not in sys.stdlib_module_names:
                return True
        homes = tuple(filter(None, map(os.environ.get, ("HF_HOME", "TORCH_HOME"))))
        return path.startswith(homes) or bool(re.search(r"/(__pycache__|huggingface|models--[^/]+)(/|$)", path))
