"""Makes boards from results: every format, into a folder, or as a check on what is there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.boards import tables
from cleanslide.boards.artifact.view import ArtifactView
from cleanslide.boards.collection import Collection, find_collections, read_verified
from cleanslide.boards.latex import latex
from cleanslide.boards.markdown import document, escape, leaderboard, table_section
from cleanslide.boards.ownership import is_foreign
from cleanslide.boards.pages import render
from cleanslide.boards.questions import questions
from cleanslide.boards.site import ENTRIES, Files, board_pages
from cleanslide.boards.spreadsheet import plain_spreadsheet, spreadsheet
from cleanslide.boards.standings import Standings, standings_of
from cleanslide.boards.tumor.view import TumorView
from cleanslide.boards.worst import Overlays
from cleanslide.cache.digests import digest, slug
from cleanslide.cache.store import write_atomically
from cleanslide.errors import BadInput
from cleanslide.userfiles import blaming
from cleanslide.verdicts.study import Study

FRONT_PAGE = "index.html"
_TABLES = (".md", ".csv", ".tex")
_MAIN = "leaderboard"
_PUBLISHED = "published.csv"
_VIEWS = {"artifact": ArtifactView(), "tumor": TumorView()}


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
    folders: str | Path | Iterable[str | Path],
    *,
    out: str | Path,
    check: bool = False,
    study: str | Path | None = None,
    verified: str | Path | None = None,
) -> Board:
    """With `check`, nothing is written, and the Markdown, CSV and LaTeX in `out` are held to what would be."""
    paths = [Path(folders)] if isinstance(folders, str | Path) else [*map(Path, folders)]
    collections, apart = find_collections(paths, study)
    listed = read_verified(Path(out), verified)
    for each in collections:
        each.verified = listed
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

    def order(terms: tuple[object, ...]) -> tuple[bool, str, int, str]:
        first = groups[terms][0].result
        external = isinstance(study, Study) and any(study.test_of(each.result) for each in groups[terms])
        return external, _VIEWS[first.task].part(first), -len(groups[terms]), digest(terms)

    for terms in sorted(groups, key=order):
        standings = standings_of(groups[terms], _VIEWS[groups[terms][0].result.task], study, collection.verified)
        own = f"{_MAIN}-{order(terms)[1].replace(' ', '-') or slug(standings.first.dataset.name)}"
        stems = [*([] if order(terms)[0] else [_MAIN]), own, f"{own}-{digest(terms)[:6]}"]
        named[next(stem for stem in stems if stem not in named)] = standings
    return named


def board_files(collection: Collection, named: Mapping[str, Standings], with_pages: bool = True) -> Files:
    study, overlays = collection.study, Overlays()
    published = tables.published_table(stated := study.design.published if study else None)
    files: Files = {_PUBLISHED: plain_spreadsheet(published)} if published else {}
    pages = {stem: FRONT_PAGE if stem == next(iter(named)) else f"{stem}.html" for stem in named}
    for stem, standings in named.items():
        view, front = standings.view, pages[stem] == FRONT_PAGE
        verdicts, unjudged = view.verdicts(collection, standings)
        standings = replace(standings, notes=unjudged)
        own = front or view.part(standings.first)
        apart = [table for table in [tables.published_table(stated, standings.first.traits)] if table and own]
        overview = view.overview([*named.values()]) if front else []
        details, asked = tables.details(standings), questions(verdicts, every=True)
        more = [*overview, *filter(None, [asked]), *details, *apart]
        headline = tables.headline(standings)
        caption = " ".join([headline.note, tables.terms(standings), *tables.remarks(standings)[:1]])
        files |= {
            f"{stem}.md": leaderboard(standings, more),
            f"{stem}.csv": spreadsheet(standings),
            f"{stem}.tex": latex([replace(headline, note=caption), *more]),
        }
        if with_pages:
            others = {page: _link_text(named[other], standings) for other, page in pages.items() if other != stem}
            shown = {
                "stem": stem,
                "others": others,
                "asked": asked,
                "details": details,
                "published": apart,
                "overview": overview,
            }
            files |= board_pages(pages[stem], standings, study, shown, verdicts, overlays)
    if not named:
        title = study.record.name if study and study.record else collection.name
        sections = [table_section(published)] if published else []
        files[f"{_MAIN}.md"] = document(f"# Leaderboard: {escape(title)}", "There are no results yet.", *sections)
        files[FRONT_PAGE] = render("unrun.html", name=title, study=study, published=published)
    return files


def _link_text(other: Standings, here: Standings) -> str:
    part, (data, protocol) = other.view.part(other.first), other.first.makings[:2]
    only_in_part = data == here.first.dataset.digest and part != here.view.part(here.first)
    return part if only_in_part else f"{other.title} ({data[:6]}, {protocol[:6]})"


def _left_over(folder: Path, files: Files) -> list[Path]:
    stems = _MAIN, f"{_MAIN}-*"
    found = [path for stem in stems for suffix in _TABLES for path in sorted(folder.glob(stem + suffix))]
    return [path for path in (*found, *folder.glob(_PUBLISHED)) if path.name not in files and not is_foreign(path)]


def _stale(folder: Path, files: Files) -> Sequence[Path]:
    wanted = {folder / name: content for name, content in files.items() if name.endswith(_TABLES)}
    different = [path for path, content in wanted.items() if not path.is_file() or path.read_bytes() != content]
    return different + _left_over(folder, files)


def _check_ours(folder: Path, files: Files) -> None:
    with blaming(folder):
        if foreign := [folder / name for name in files if is_foreign(folder / name)]:
            raise BadInput(
                *(f"{path}: was not written by cleanslide. Move it, or give --out another folder." for path in foreign)
            )


def publish(folder: Path, files: Files) -> list[Path]:
    """Sets aside tables that have no results any more, and removes such pages. Returns the user's files, unchanged."""
    with blaming(folder):
        foreign = [folder / name for name in files if is_foreign(folder / name)]
        for name, content in files.items():
            content, path = content.read_bytes() if isinstance(content, Path) else content, folder / name
            if path in foreign:
                continue
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content, flush=False)
        if len(files) == 1:  # The list of studies, beside which lie their folders.
            return foreign
        for path in _left_over(folder, files):
            path.replace(path.with_name(f"{path.name}.stale"))
        for pattern in (f"{_MAIN}-*.html", f"{ENTRIES}/*.html", f"{ENTRIES}/overlay-{'[0-9a-f]' * 16}.png"):
            for path in folder.glob(pattern):
                if path.relative_to(folder).as_posix() not in files and not is_foreign(path):
                    path.unlink()
    return foreign
