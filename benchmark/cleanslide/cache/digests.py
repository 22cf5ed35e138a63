"""Digests of values, of files, and of the harness's own code."""

import hashlib
import json
import re
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def digest(*values: object) -> str:
    """SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def seed_from(*values: object) -> int:
    """A 31-bit number that every random generator accepts, and from which the values cannot be read back."""
    return int(digest(*values)[:8], 16) >> 1


def slug(name: str) -> str:
    """A name that is safe as a file's. One that had to change keeps a digest, so that two names stay two files."""
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60]
    return plain if plain == name else f"{plain or 'x'}-{digest(name)[:6]}"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def library_version(name: str) -> str:
    return metadata.version(name)


@cache
def code_digest(*parts: str, libraries: tuple[str, ...] = ()) -> str:
    """A stage's code: the protocol's numbers, the named files or folders of this package, and its libraries."""
    paths = [_PACKAGE / part for part in ("protocol.py", *parts)]
    files = [file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return digest([file_digest(file) for file in files], [library_version(name) for name in ("numpy", *libraries)])
