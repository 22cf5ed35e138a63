"""One part of a data set, such as its slides: which files it has, where they go, and linking to the user's copies."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from cleanslide.cache.store import Cache
from cleanslide.data.datasets.card import Download
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.slide_list import Row
from cleanslide.data.downloads.transfer import Expected, OnProgress, md5_of
from cleanslide.data.slides.reader import zipped_tiles_digest
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.userfiles import walk


@dataclass(frozen=True)
class Part:
    name: str
    download: Download
    listing: Listing
    cache: Cache

    @property
    def folder(self) -> Path:
        """The folder for a record that is downloaded whole."""
        return self.listing.home / self.name

    @property
    def is_whole_record(self) -> bool:
        return not self.download.column and not self.listing.card.folders

    @cached_property
    def rows(self) -> dict[Path, Row]:
        """The rows that get a file from this part, by that file's path."""
        column, home = self.download.column, self.listing.home
        rows = {path: row for row in self.listing.rows if column and (path := getattr(row, column))}
        for path, row in rows.items():
            if not Path(os.path.normpath(path)).is_relative_to(os.path.normpath(home)):
                raise BadInput(f"{row.place}: {path} lies outside the data set's folder, so it is not fetched.")
        if len({path.name for path in rows}) < len(rows):
            raise BadInput(f"{self.listing.path}: two files in the column '{column}' have one name. Hosts go by name.")
        return rows

    @cached_property
    def _by_name(self) -> dict[str, Path]:
        return {path.name: path for path in self.rows}

    def place_of(self, source: PurePath) -> Path | None:
        """Returns where a file from a host, an archive or the user's folder belongs, if it is in this part."""
        if self.download.column or not (folders := self.listing.card.folders):
            return self._by_name.get(source.name)
        wanted = source.parent.name in (folders.slide, folders.annotation, folders.tissue) and folders.takes(
            source.name
        )
        return self.listing.home / source.parent.name / source.name if wanted else None

    def expected(self, path: Path) -> Expected:
        if self.download.column != "slide":
            return Expected()
        row = self.rows[path]
        size = row.extra.get("bytes", "")
        if size and not size.isdecimal():
            raise BadInput(f"{row.place}: bytes is '{size}'. Give a whole number.")
        return Expected(int(size) if size else None, row.extra.get("md5") or None)

    def tiles_sum(self, place: Path) -> str | None:
        """Returns the published SHA-256 of a zipped slide's tiles."""
        return self.rows[place].extra.get("tiles_sha256", "").lower() if self.download.column == "slide" else None

    def fault_of(self, file: Path, place: Path) -> str | None:
        if wanted := self.tiles_sum(place):
            return None if zipped_tiles_digest(file, self.cache) == wanted else "does not hold the published tiles"
        return self.expected(place).fault_of(file, lambda _: self.cache.remembered([file], "md5", lambda: md5_of(file)))

    def missing(self) -> list[Path]:
        return [path for path in self.rows if not path.is_file()]


@dataclass(frozen=True)
class Transfer:
    """One download."""

    name: str
    size: int | None
    get: Callable[[OnProgress], object]
    unpacked_size: int = 0  # An archive lies beside its contents for a while.
    temporary: bool = False  # It is deleted before the next one comes.


@dataclass(frozen=True)
class DownloadPlan:
    transfers: list[Transfer]  # Only what is still missing.
    licence: str | None = None  # The licence that the host states.


def adopt(
    folder: Path, parts: Sequence[Part], progress: Callable[[str, float, int], None], problems: Problems
) -> tuple[int, list[str]]:
    """Returns how many files were linked, and notes on where those with no published sum came from."""
    if not folder.is_dir():
        raise BadInput(f"--from {folder}: not a folder. Unpack an archive first.")
    found: dict[Path, tuple[Part, set[Path]]] = {}
    for file in (parent / name for parent, _, names in walk(folder.absolute()) for name in names):
        # Such folders hold images that are named as the masks are.
        others = re.search(
            "thumb|preview|overlay|tissue|predict", str(file.parent.relative_to(folder.absolute())), re.I
        )
        for part in (part for part in parts if not (others and part.download.column == "annotation")):
            if (place := part.place_of(file)) and file.is_file() and not place.is_file():
                found.setdefault(place, (part, set()))[1].add(file.resolve())
    linked, origins = 0, defaultdict(set)
    for number, (place, (part, files)) in enumerate(found.items()):
        progress("Checking files", number, len(found))
        with problems.gather():
            file = _the_one(part, place, sorted(files))
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)  # A link to a file that has gone.
            place.symlink_to(file)
            linked += 1
            if not (part.expected(place).md5 or part.tiles_sum(place)):
                origins[part.name].add(str(file.parent))
        progress("Checking files", number + 1, len(found))
    return linked, [
        f"{name}: taken by name alone, from {shorten_list(sorted(places))}." for name, places in origins.items()
    ]


def _the_one(part: Part, place: Path, files: Sequence[Path]) -> Path:
    faults = {file: part.fault_of(file, place) for file in files}
    sound = [file for file, fault in faults.items() if not fault]
    if not sound:
        raise BadInput(f"{files[0]}: {faults[files[0]]}, so it was not taken.")
    if len(sound) > 1 and len({part.cache.content_digest([file]) for file in sound}) > 1:
        raise BadInput(f"{' and '.join(map(str, sound))}: have one name, but differ. Give --from a folder with one.")
    return sound[0]
