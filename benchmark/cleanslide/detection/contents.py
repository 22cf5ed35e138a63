"""Digests of what a detector is made of: its folder, its weights, and the packages that it depends on."""

import importlib.util
import os
from collections.abc import Collection
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.cache.store import MARKER, Cache
from cleanslide.errors import BadInput

MAX_FILES = 5000
MAX_BYTES = 500_000_000


def files_under(folder: Path, leave_out: Collection[Path] = ()) -> list[Path]:
    """Without hidden files, bytecode, virtual environments, or the harness's own output."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here != folder and ({MARKER, "pyvenv.cfg"} & set(names) or here in leave_out):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        found += [here / name for name in sorted(names) if not name.startswith(".") and here / name not in leave_out]
    return found


def code_files(folder: Path, weights: Collection[Path]) -> list[Path]:
    files = files_under(folder, weights)
    if len(files) > MAX_FILES or sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise BadInput(
            f"{folder}: holds over {MAX_FILES} files or {MAX_BYTES // 10**6} MB. "
            "Keep data outside a detector's folder, and declare large files under [weights]."
        )
    check_inside(files, folder)
    return files


def check_inside(files: list[Path], folder: Path) -> None:
    for file in files:
        if not file.resolve().is_relative_to(folder):
            raise BadInput(f"{file}: links to a place outside the detector's folder. Copy the file in.")


def files_digest(root: Path, files: list[Path], cache: Cache) -> str:
    start = len(str(root)) + 1
    return digest([str(file)[start:] for file in files], cache.content_digest(files))


def path_digest(path: Path, cache: Cache) -> str:
    return files_digest(path, files_under(path), cache) if path.is_dir() else cache.content_digest([path])


def package_places(name: str, manifest: Path) -> list[Path]:
    """Found without importing it. It counts by content, since editing a library does not change its version."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise BadInput(f"{manifest}: depends on '{name}', which is not installed. Give the name that is imported.")
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [Path(place).absolute() for place in places]
