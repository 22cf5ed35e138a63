"""Makes boards from results: every format, into a folder, or as a check on what is there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.boards import tables
from cleanslide.boards.collection import Collection, find_collections
from cleanslide.boards.latex import latex
from cleanslide.boards.markdown import document, escape, leaderboard, table_section
from cleanslide.boards.pages import GENERATOR, render
from cleanslide.boards.pairs import study_verdicts
from cleanslide.boards.questions import questions
from cleanslide.boards.site import ENTRIES, Files, board_pages
from cleanslide.boards.spreadsheet import plain_spreadsheet, spreadsheet
from cleanslide.boards.standings import Standings, standings_of
from cleanslide.boards.worst import Overlays
from cleanslide.cache.digests import digest, slug
from cleanslide.cache.store import write_atomically
from cleanslide.errors import BadInput
from cleanslide.userfiles import blaming

FRONT_PAGE = "index.html"
_TABLES = (".md", ".csv", ".tex")
_MAIN = "leaderboard"


@dataclass(frozen=True)
class Board:
    page: Path
    standings: list[Standings]
    stale: list[Path]  # What a check found missing, different or left over. Empty after writing.
    checked: bool

    def __bool__(self) -> bool:
        return not self.stale

    def __str__(self) -> str:
        if self.stale:
            return "\n".join([*(f"Stale: {path}" for path in self.stale), "Run the command again without --check."])
        return "The tables follow from the results." if self.checked else f"Page: {self.page}"


def board(
    folders: str | Path | Iterable[str | Path], *, out: str | Path, check: bool = False, study: str | Path | None = None
) -> Board:
    """With `check`, nothing is written, and the Markdown, CSV and LaTeX in `out` are held to what would be."""
    paths = [Path(folders)] if isinstance(folders, str | Path) else [*map(Path, folders)]
    collections, apart = find_collections(paths, study)
    arranged = [(each, arrange(each)) for each in collections]
    # All is made before anything is written, so that a fault leaves the old board whole.
    made = {Path(out, each.name if apart else ""): board_files(each, named, not check) for each, named in arranged}
    every = [standings for _, named in arranged for standings in named.values()]
    if check:
        return Board(Path(out, FRONT_PAGE), every, [path for item in made.items() for path in _stale(*item)], True)
    if apart:
        made[Path(out)] = {FRONT_PAGE: render("studies.html", studies=arranged)}
    for folder, files in made.items():
        _check_ours(folder, files)
    for folder, files in made.items():
        publish(folder, files)
    return Board(Path(out, FRONT_PAGE), every, [], False)


def arrange(collection: Collection) -> dict[str, Standings]:
    """A table for each data set and protocol, by the stem of its files' names. The main one comes first."""
    groups = defaultdict(list)
    for each in collection.stored:
        groups[each.result.makings[:2]].append(each)
    study, named = collection.study, {}

    def order(terms: tuple[object, ...]) -> tuple[bool, int, str]:
        external = bool(study) and any(study and study.test_of(each.result) for each in groups[terms])
        return external, -len(groups[terms]), digest(terms)

    for terms in sorted(groups, key=order):
        standings = standings_of(groups[terms], collection.verified)
        own = f"{_MAIN}-{slug(standings.first.dataset.name)}"
        stems = [*([] if order(terms)[0] else [_MAIN]), own, f"{own}-{digest(terms)[:6]}"]
        named[next(stem for stem in stems if stem not in named)] = standings
    return named


def board_files(collection: Collection, named: Mapping[str, Standings], with_pages: bool = True) -> Files:
    study, overlays = collection.study, Overlays()
    published = tables.published_table(study.design.published if study else None)
    files: Files = {"published.csv": plain_spreadsheet(published)} if published else {}
    pages = {stem: FRONT_PAGE if stem == next(iter(named)) else f"{stem}.html" for stem in named}
    for stem, standings in named.items():
        verdicts = study_verdicts(collection, standings)
        apart = [table for table in [published] if table and pages[stem] == FRONT_PAGE]
        details, asked = tables.details(standings), questions(verdicts, every=True)
        headline = tables.headline(standings)
        caption = " ".join([headline.note, tables.terms(standings), *tables.remarks(standings)[:1]])
        files |= {
            f"{stem}.md": leaderboard(standings, [*filter(None, [asked]), *details, *apart]),
            f"{stem}.csv": spreadsheet(standings),
            f"{stem}.tex": latex([replace(headline, note=caption), *filter(None, [asked]), *details, *apart]),
        }
        if with_pages:
            others = {page: named[other].first for other, page in pages.items() if other != stem}
            shown = {"stem": stem, "others": others, "asked": asked, "details": details, "published": apart}
            files |= board_pages(pages[stem], standings, study, shown, verdicts, overlays)
    if not named:
        title = study.record.name if study and study.record else collection.name
        sections = [table_section(published)] if published else []
        files[f"{_MAIN}.md"] = document(f"# Leaderboard: {escape(title)}", "There are no results yet.", *sections)
        files[FRONT_PAGE] = render("unrun.html", name=title, study=study, published=published)
    return files


def _left_over(folder: Path, files: Files) -> list[Path]:
    ours = (path for suffix in _TABLES for path in sorted(folder.glob(f"{_MAIN}*{suffix}")))
    return [path for path in ours if path.name not in files and (path.stem + "-").startswith(f"{_MAIN}-")]


def _stale(folder: Path, files: Files) -> Sequence[Path]:
    wanted = {folder / name: content for name, content in files.items() if name.endswith(_TABLES)}
    different = [path for path, content in wanted.items() if not path.is_file() or path.read_bytes() != content]
    return different + _left_over(folder, files)


def _is_ours(page: Path) -> bool:
    with page.open("rb") as file:
        return GENERATOR.encode() in file.read(1000)


def _check_ours(folder: Path, files: Files) -> None:
    with blaming(folder):
        if FRONT_PAGE in files and (page := folder / FRONT_PAGE).exists() and not _is_ours(page):
            raise BadInput(f"{page}: was not written by cleanslide. Move it, or give --out another folder.")


def publish(folder: Path, files: Files) -> None:
    """Tables that have no results any more are set aside, and pages removed."""
    with blaming(folder):
        for name, content in files.items():
            content, path = content.read_bytes() if isinstance(content, Path) else content, folder / name
            if name == FRONT_PAGE and path.exists() and not _is_ours(path):
                continue
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content, flush=False)
        if len(files) == 1:  # The list of studies, beside which lie their folders.
            return
        for path in _left_over(folder, files):
            path.replace(path.with_name(f"{path.name}.stale"))
        for pattern in (f"{_MAIN}-*.html", f"{ENTRIES}/*.html", f"{ENTRIES}/overlay-{'[0-9a-f]' * 16}.png"):
            for path in folder.glob(pattern):
                if path.relative_to(folder).as_posix() not in files and (path.suffix == ".png" or _is_ours(path)):
                    path.unlink()
