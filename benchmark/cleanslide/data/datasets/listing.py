"""A data set as its card and slide list describe it, before any slide is opened."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.builtin import ROOT, built_in_names
from cleanslide.cache.store import DOWNLOADS, Cache
from cleanslide.data.datasets.card import Card, Folders
from cleanslide.data.datasets.slide_list import Row, read_slide_list
from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import expand_home, read_toml

LIST_FILE, CARD_FILE, INK_FILE = "slides.csv", "dataset.toml", "ink.csv"


@dataclass(frozen=True)
class Listing:
    path: Path
    card: Card
    rows: list[Row]
    home: Path  # The base of the rows' paths: the folder itself, or the cache for a built-in with downloads.
    # For generated slides, each one's identity. Their bytes cannot serve, since they differ between processors.
    recipes: dict[Path, str] | None = None
    source: "Listing | None" = None  # What its card injects artifacts into. Until that is done, its rows are these.

    @property
    def name(self) -> str:
        return self.card.name or self.path.parent.resolve().name

    @property
    def ink_list(self) -> Path | None:
        return path if (path := self.path.with_name(INK_FILE)).exists() else None

    def slide_names(self) -> dict[Path, str]:
        """Names each labelled slide by its file's stem or, where two share a stem, by its listed path."""
        paths = {row.slide: None for row in self.rows if row.labelled or self.card.generator}
        stems = Counter(path.stem.casefold() for path in paths)

        def name(path: Path) -> str:
            listed = path.relative_to(self.home if path.is_relative_to(self.home) else path.anchor)
            return path.stem if stems[path.stem.casefold()] == 1 else "_".join(listed.parts)

        return {path: name(path) for path in paths}

    @property
    def fetch_hint(self) -> str:
        return f"Run `cleanslide fetch {self.home if self.home == self.path.parent else self.home.name}`."

    def absent_annotations(self) -> list[Path]:
        return [row.annotation for row in self.rows if row.annotation and not row.annotation.is_file()]

    def without_folds(self) -> "Listing":
        return replace(self, rows=[replace(row, fold="") for row in self.rows])

    def all_labelled(self) -> "Listing":
        """Returns the listing for work that needs no labels or folds. A slide with no annotation is unmarked."""
        return replace(self, rows=[replace(row, labelled=True, fold="") for row in self.rows])


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS may store an accent apart from its letter.


def tcga_case(path: Path) -> str:
    found = re.search(r"(?<![A-Z0-9])TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}(?![A-Z0-9])", path.name.upper())
    return found[0] if found else ""


def read_card(folder: Path) -> Card:
    return read_toml(folder / CARD_FILE, Card) if (folder / CARD_FILE).exists() else Card()


def find_listing(name: str | Path, base: Path, cache: Cache, problems: Problems) -> Listing:
    """Reads a data set's card and list, whether or not its files have been fetched."""
    path = _locate(name, base)
    card = Card()
    with problems.gather():
        card = read_card(path.parent)
    home = path.parent
    if card.injector:
        if read_card(_locate(card.injector.source, home).parent).injector:
            raise BadInput(f"{home / CARD_FILE}: its source is injected too. Name the data set of the real slides.")
        source = find_listing(card.injector.source, home, cache, problems)
        rows = [replace(row, tissue=None, grandqc=None) for row in source.rows]
        return Listing(path, card, rows, source.home, source=source)
    if card.downloads and home.resolve().parent == (ROOT / "datasets").resolve():
        home = cache.root / DOWNLOADS / home.resolve().name
    if path.name != CARD_FILE:
        rows = read_slide_list(path, home, problems)
        return Listing(path, card, [_with_own_annotation(row, home, path.parent) for row in rows], home)
    if not card.folders:
        problems.raise_any()
        raise BadInput(f"{path.parent}: has no {LIST_FILE}. `cleanslide inspect` on the folder drafts one.")
    return Listing(path, card, _rows_in(card.folders, home), home)


def _with_own_annotation(row: Row, home: Path, folder: Path) -> Row:
    """A built-in data set may keep its annotations beside its card, while its slides go to the cache."""
    if home != folder and row.annotation and (own := folder / row.annotation.relative_to(home)).is_file():
        return replace(row, annotation=own)
    return row


def read_listing(name: str | Path, base: Path, cache: Cache, problems: Problems) -> Listing:
    listing = find_listing(name, base, cache, problems)
    check_present(listing.source or listing)
    return listing


def check_present(listing: Listing) -> None:
    if (listing.card.downloads or listing.card.folders) and (gap := shortfall(listing)):
        raise BadInput(f"{gap} {listing.fetch_hint}" if listing.card.downloads else gap)


def shortfall(listing: Listing) -> str | None:
    """Says which files are missing, if any. Results on part of a benchmark would not be comparable."""
    files = [path for row in listing.rows for path in row.files()]
    if (folders := listing.card.folders) and len(listing.rows) != folders.count:
        return (
            f"{listing.name}: has {folders.count} slides named like '{folders.match.pattern}', "
            f"but {listing.home / folders.slide} holds {len(listing.rows)}."
        )
    if absent := [path for path in files if not path.is_file()]:
        return f"{listing.name}: {len(absent)} of its {len(files)} files are not there, such as {absent[0]}."
    return None


def _locate(name: str | Path, base: Path) -> Path:
    """Returns the slide list or, if there is none, the card."""
    built_in = isinstance(name, str) and name in built_in_names("datasets", CARD_FILE)
    folder = ROOT / "datasets" / name if built_in else base / expand_home(name)
    if not folder.exists():
        known = ", ".join(built_in_names("datasets", CARD_FILE))
        raise BadInput(f"{folder}: not found. Give a folder with {LIST_FILE}, or a built-in name: {known}.")
    if folder.is_file():
        if folder.name != CARD_FILE:
            return folder.absolute()
        folder = folder.parent
    lists = sorted((file for file in folder.iterdir() if file.name.lower() == LIST_FILE), reverse=True)
    return (lists[0] if lists else folder / CARD_FILE).absolute()


def _rows_in(folders: Folders, home: Path) -> list[Row]:
    def row(slide: Path) -> Row:
        tissue = home / folders.tissue / slide.name if folders.tissue else None
        return Row(str(home), slide, True, home / folders.annotation / slide.name, tissue, "", "", folders.mpp)

    return [row(slide) for slide in sorted((home / folders.slide).glob("*")) if folders.takes(slide.name)]
