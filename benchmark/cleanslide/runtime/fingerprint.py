"""Digests of a detector's code and libraries. They ignore what cannot change a number, such as comments."""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache as once
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.outputs import LEDGER

MAX_FILES = 5000
MAX_BYTES = 500_000_000
# Recipes and lists of requirements are here too. The libraries that they install are tracked instead.
_NOT_RUN = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|authors)([-_][a-z0-9]+)?(\.(txt|cff))?|.*\.(md|rst|def)"
    r"|requirements.*\.(txt|in)|detector\.toml",
    re.IGNORECASE,
)


def is_documentation(file: Path) -> bool:
    """The manifest counts as documentation here, because the keys of it that matter are hashed one by one."""
    return bool(_NOT_RUN.fullmatch(file.name))


def source_digest(source: bytes) -> str:
    """Returns a digest of Python code without its comments, docstrings and layout. It is the same on every Python."""
    reads_docstrings = re.search(rb"__doc__|getdoc", source)

    def plain(node: object) -> object:
        if isinstance(node, list):
            return [found for item in node if (found := plain(item)) is not None]
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and not reads_docstrings:
            return None
        if isinstance(node, ast.JoinedStr):  # Python 3.12 adds empty parts to some f-strings.
            return ["f", plain([part for part in node.values if getattr(part, "value", None) != ""])]
        if isinstance(node, ast.AST):
            # Empty fields are left out, since each Python adds new ones.
            fields = {name: plain(x) for name, x in ast.iter_fields(node) if x not in (None, []) and name != "kind"}
            return [type(node).__name__, fields]
        return ascii(node)

    try:
        with warnings.catch_warnings(action="ignore"):
            return digest(plain(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # A container's Python may be newer than this one.
        return hashlib.sha256(source).hexdigest()


def code_digest(file: Path, cache: Cache) -> str:
    if file.suffix != ".py":
        return cache.content_digest([file])
    return cache.remembered([file], "source", lambda: source_digest(file.read_bytes()))


def files_under(folder: Path, leave_out: Collection[Path] = ()) -> Iterator[Path]:
    """Skips hidden files, bytecode, virtual environments and cleanslide's own output."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here != folder and ({LEDGER, "pyvenv.cfg"} & set(names) or here in leave_out):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        yield from (here / name for name in sorted(names) if not name.startswith(".") and here / name not in leave_out)


def detector_files(folder: Path, weights: Collection[Path]) -> list[Path]:
    files = [*files_under(folder, weights)]
    if len(files) > MAX_FILES or sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise BadInput(
            f"{folder}: holds over {MAX_FILES} files or {MAX_BYTES // 10**6} MB. "
            "Keep data outside a detector's folder, and declare large files under [weights]."
        )
    check_inside(files, folder)
    return files


def check_inside(files: Iterable[Path], folder: Path) -> None:
    for file in files:
        if not file.resolve().is_relative_to(folder):
            raise BadInput(f"{file}: links to a place outside the detector's folder. Copy the file in.")


def files_digest(root: Path, files: list[Path], cache: Cache) -> str:
    """Returns a digest of the files' names and exact bytes."""
    start = len(str(root)) + 1
    return digest([str(file)[start:] for file in files], cache.content_digest(files))


def path_digest(path: Path, cache: Cache) -> str:
    return files_digest(path, [*files_under(path)], cache) if path.is_dir() else cache.content_digest([path])


def program_digest(path: Path, cache: Cache) -> str:
    """Returns a digest of the code and data in a folder or a file, without its documentation and comments."""
    files = [file for file in files_under(path) if not is_documentation(file)] if path.is_dir() else [path]
    return digest({str(file.relative_to(path)): code_digest(file, cache) for file in files})


class Libraries:
    """It remembers what it has looked up, so make a new one for each look at the environment."""

    def __init__(self) -> None:
        extra = [str(Path(path).absolute()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        # The first entry is the folder of the caller's own script, which a detector does not see.
        self._path = extra + sys.path[0 if sys.flags.safe_path else 1 :]
        self.locate, self._distributions = once(self._locate), once(_distributions)

    def _locate(self, name: str) -> list[Path]:
        """Returns a top-level module's file, or a package's folders. The list is empty if there is no such module."""
        for finder in sys.meta_path if name.isidentifier() else ():
            if spec := finder.find_spec(name, self._path if finder is PathFinder else None):
                places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
                return [Path(place).absolute() for place in places]
        return []

    def is_installed(self, name: str) -> bool:
        """Whether a package manager put the module there. An editable install counts as the user's own code."""
        return any(name in self._distributions(place.parent) for place in self.locate(name))

    def entry_files(self, name: str) -> list[Path]:
        files = (place / "__init__.py" if place.is_dir() else place for place in self.locate(name))
        return [file for file in files if file.is_file()]

    def digest(self, name: str, cache: Cache) -> str:
        """Changes with a library's version, and when other files are installed under the same version."""
        found = [
            (distribution.version, sorted(re.findall(rf"(?m)^{name}[/.].*,sha256=.*", record)))
            for place in self.locate(name)
            for distribution, record in self._distributions(place.parent).get(name, ())
        ]
        return digest(sorted(found), cache.content_digest(self.entry_files(name))) if self.locate(name) else ""


def _distributions(folder: Path) -> dict[str, list[tuple[metadata.Distribution, str]]]:
    """Returns the distributions that provide each top-level module of a folder, each with its list of files."""
    found = defaultdict(list)
    for distribution in metadata.distributions(path=[str(folder)]):
        record = distribution.read_text("RECORD") or ""
        # A project's source folder has an egg-info with SOURCES.txt, although nothing is installed there.
        if not record and distribution.read_text("SOURCES.txt") and not folder.name.endswith("-packages"):
            continue
        names = re.findall(r"(?m)^(\w+)(?:/|\.py,|\.[\w.-]*so,)", record)
        for name in {*(names or (distribution.read_text("top_level.txt") or distribution.name or "").split())}:
            found[name].append((distribution, record))
    return found
