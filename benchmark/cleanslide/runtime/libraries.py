"""Finds modules as a detector's process would, without importing them, and tells installed libraries from others."""

import os
import re
import sys
from collections import defaultdict
from functools import cache as once
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache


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
