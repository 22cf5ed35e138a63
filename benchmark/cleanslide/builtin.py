"""Finds detectors, data sets and studies by their built-in names."""

from pathlib import Path

from cleanslide.errors import BadInput
from cleanslide.userfiles import home_expanded

_PACKAGE = Path(__file__).parent
# A wheel carries the folders inside the package; a checkout keeps them at its top.
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent


def built_in_names(shelf: str, filename: str) -> list[str]:
    return sorted(path.parent.name for path in (ROOT / shelf).glob(f"*/{filename}"))


def locate(name: str | Path, shelf: str, filename: str, base: Path = Path()) -> Path:
    """The file that `name` stands for: a built-in's, the one in a folder under `base`, or `name` itself.

    A bare built-in name always means the built-in, so that no folder nearby can stand in for it unnoticed.
    """
    known = built_in_names(shelf, filename)
    if isinstance(name, str) and name in known:
        return ROOT / shelf / name / filename
    path = base / home_expanded(name)
    if path.is_dir():
        path /= filename
    if not path.is_file():
        raise BadInput(f"{path}: not found. Give a folder with {filename}, or a built-in name: {', '.join(known)}.")
    return path.absolute()
