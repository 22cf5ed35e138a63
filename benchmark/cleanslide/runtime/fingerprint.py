"""Digests of a detector's files that ignore what cannot change a number, such as comments and READMEs."""

import ast
import hashlib
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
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
