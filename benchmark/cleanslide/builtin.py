"""Finds detectors, data sets and studies by their built-in names."""

from pathlib import Path

from cleanslide.errors import BadInput
from cleanslide.userfiles import expand_home

_PACKAGE = Path(__file__).parent
# A wheel carries the folders inside the package; a checkout keeps them at its top.
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent


def built_in_names(category: str, filename: str) -> list[str]:
    return sorted(path.parent.name for path in (ROOT / category).glob(f"*/{filename}"))


def locate(name: str | Path, category: str, filename: str, base: Path = Path()) -> Path:
    """Returns the file that `name` stands for: a built-in's, the one in a folder under `base`, or `name` itself.

    A bare built-in name always means the built-in, so that a nearby folder cannot replace it unnoticed.
    """
    known = built_in_names(category, filename)
    if isinstance(name, str) and name in known:
        return ROOT / category / name / filename
    path = base / expand_home(name)
    if path.is_dir():
        path /= filename
    if not path.is_file():
        raise BadInput(f"{path}: not found. Give a folder with {filename}, or a built-in name: {', '.join(known)}.")
    return path.absolute()


def require_built_in(name: str, category: str, filename: str, source: Path, option: str) -> str:
    """Checks a name from a stranger's file, which must never be taken as a path."""
    if name not in built_in_names(category, filename):
        raise BadInput(f"{source}: '{name}' is not built in. Give its folder with {option}.")
    return name
