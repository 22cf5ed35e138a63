"""Makes boards from results, and either writes them in every format or checks those that a folder holds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.cache.digests import digest, slug
from cleanslide.outputs import Files, OutputFolder
from cleanslide.reports import tables
from cleanslide.reports.collection import Collection, find_collections, read_verified
from cleanslide.reports.exports import latex, leaderboard, plain_spreadsheet, spreadsheet
from cleanslide.reports.overlays import Overlays
from cleanslide.reports.site import ENTRIES, board_pages, render
from cleanslide.reports.standings import Standings, StoredResult, standings_of
from cleanslide.results.table import document, escape, table_section
from cleanslide.tracks import get_track
from cleanslide.userfiles import as_bad_input

FRONT_PAGE = "index.html"
_TABLES = (".md", ".csv", ".tex")
_MAIN = "leaderboard"
_PUBLISHED = "published.csv"
_TABLE_FILES = [_PUBLISHED, *(stem + suffix for stem in (_MAIN, f"{_MAIN}-*") for suffix in _TABLES)]
_PAGE_FILES = [f"{_MAIN}-*.html", f"{ENTRIES}/*.html", f"{ENTRIES}/overlay-*.png"]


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
    """With `check`, nothing is written. The Markdown, CSV and LaTeX in `out` are compared with what would be."""
    paths = [Path(folders)] if isinstance(folders, str | Path) else [*map(Path, folders)]
    collections, apart = find_collections(paths, study)
    listed = read_verified(Path(out), verified)
    for each in collections:
        each.verified = listed
    arranged = [(each, arrange(each)) for each in collections]
    # Everything is made before anything is written, so that a fault leaves the old board whole.
    made = {Path(out, each.name if apart else ""): board_files(each, named, not check) for each, named in arranged}
    every = [standings for _, named in arranged for standings in named.values()]
    if check:
        return Board(Path(out, FRONT_PAGE), every, [path for item in made.items() for path in _stale(*item)], True)
    front: Files = {FRONT_PAGE: render("studies.html", studies=arranged)} if apart else {}
    for folder, files in (*made.items(), (Path(out), front)):
        OutputFolder(folder).check_free_for(files)
    for folder, files in made.items():
        publish(OutputFolder(folder), files)
    OutputFolder(out).write(front)
    return Board(Path(out, FRONT_PAGE), every, [], False)


def arrange(collection: Collection) -> dict[str, Standings]:
    """Returns a table for each data set and protocol, by the stem of its files' names. The main one comes first."""
    study, named = collection.study, {}

    def order(group: list[StoredResult]) -> tuple[bool, str, int, str]:
        view = get_track((first := group[0].result).task).view
        external = study is not None and any(view.is_external(study, each.result) for each in group)
        return external, view.part(first), -len(group), digest(first.comparison_key)

    for group in sorted(_by_comparison_key(collection.stored), key=order):
        external, part, _, key = order(group)
        standings = standings_of(group, get_track(group[0].result.task).view, study, collection.verified)
        own = f"{_MAIN}-{part.replace(' ', '-') or slug(standings.first.dataset.name)}"
        stems = [*([] if external else [_MAIN]), own, f"{own}-{key[:6]}"]
        named[next(stem for stem in stems if stem not in named)] = standings
    return named


def _by_comparison_key(stored: Iterable[StoredResult]) -> list[list[StoredResult]]:
    groups = defaultdict(list)
    for each in stored:
        groups[each.result.comparison_key].append(each)
    return [*groups.values()]


def board_files(collection: Collection, named: Mapping[str, Standings], with_pages: bool = True) -> Files:
    study, overlays = collection.study, Overlays()
    published = tables.published_table(stated := study.published if study else None)
    files: Files = {_PUBLISHED: plain_spreadsheet(published)} if published else {}
    pages = {stem: FRONT_PAGE if stem == next(iter(named)) else f"{stem}.html" for stem in named}
    for stem, standings in named.items():
        view, front = standings.view, pages[stem] == FRONT_PAGE
        verdicts, asked, unjudged = view.verdicts(collection, standings)
        standings, asked = replace(standings, notes=unjudged), asked and tables.marked(asked, standings)
        own = front or view.part(standings.first)
        apart = [table for table in [tables.published_table(stated, standings.first.traits)] if table and own]
        overview = view.overview([*named.values()]) if front else []
        details = tables.details(standings)
        more = [*overview, *filter(None, [asked]), *details, *apart]
        headline = tables.headline(standings)
        caption = " ".join([headline.note, tables.setup_line(standings), *view.remarks(standings)])
        files |= {
            f"{stem}.md": leaderboard(standings, more),
            f"{stem}.csv": spreadsheet(standings),
            f"{stem}.tex": latex([replace(headline, note=caption), *more]),
        }
        if with_pages:
            others = {page: _link_text(named[other], standings) for other, page in pages.items() if other != stem}
            shown = {"asked": asked, "verdicts": verdicts, "details": details, "published": apart, "overview": overview}
            files |= board_pages(pages[stem], standings, study, overlays, stem=stem, others=others, **shown)
    if not named:
        title = study.record.name if study and study.record else collection.name
        sections = [table_section(published)] if published else []
        files[f"{_MAIN}.md"] = document(f"# Leaderboard: {escape(title)}", "There are no results yet.", *sections)
        files[FRONT_PAGE] = render("unrun.html", name=title, study=study, published=published)
    return files


def _link_text(other: Standings, here: Standings) -> str:
    part, (data, protocol) = other.view.part(other.first), other.first.comparison_key
    only_in_part = data == here.first.dataset.digest and part != here.view.part(here.first)
    return part if only_in_part else f"{other.title} ({data[:6]}, {protocol[:6]})"


def _left_over(folder: OutputFolder, files: Files, patterns: Iterable[str]) -> list[str]:
    """Returns our files that match the patterns, and that the board no longer has."""
    names = (path.relative_to(folder.path).as_posix() for each in patterns for path in sorted(folder.path.glob(each)))
    return [name for name in names if name not in files and folder.is_ours(name)]


def _stale(folder: Path, files: Files) -> Sequence[Path]:
    wanted = {folder / name: content for name, content in files.items() if name.endswith(_TABLES)}
    different = [path for path, content in wanted.items() if not path.is_file() or path.read_bytes() != content]
    return different + [folder / name for name in _left_over(OutputFolder(folder), files, _TABLE_FILES)]


def publish(folder: OutputFolder, files: Files) -> None:
    """Writes a board. Tables that have no results any more are set aside, and such pages are removed."""
    with as_bad_input(folder.path), folder.locked():
        folder.write(files)
        for name in _left_over(folder, files, _TABLE_FILES):
            folder.set_aside(name)
        folder.remove(_left_over(folder, files, _PAGE_FILES))
