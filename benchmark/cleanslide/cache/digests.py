"""Digests of values and files."""

import hashlib
import json
import re
from pathlib import Path


def digest(*values: object) -> str:
    """Returns the SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def seed_from(*values: object) -> int:
    """Returns a 31-bit seed, which every random generator accepts and which does not reveal the values."""
    return int(digest(*values)[:8], 16) >> 1


def slug(name: str) -> str:
    """Returns a safe file name. A name that had to change gets a digest, so that two names never share a file."""
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60]
    return plain if plain == name else f"{plain or 'x'}-{digest(name)[:6]}"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
