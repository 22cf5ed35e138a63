"""Reports on every slide of a data set, and on everything that would stop a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.boards.pages import write_page
from cleanslide.builtin import built_in_names
from cleanslide.cohorts.draft import Draft, draft_list
from cleanslide.cohorts.examination import PICTURE_FILE, Examine, SlideReport
from cleanslide.errors import Problems
from cleanslide.pools.ink_list import read_ink_list
from cleanslide.protocol import Level, Protocol
from cleanslide.runs.options import checked_options, workshop
from cleanslide.runs.output import prove_writable
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.preparing import generated
from cleanslide.slides.dataset import open_dataset
from cleanslide.slides.listing import CARD_FILE, LIST_FILE, read_card, read_listing
from cleanslide.userfiles import blaming, home_expanded


@dataclass(frozen=True)
class Inspection:
    name: str
    slides: list[SlideReport]
    problems: list[str]  # All of them, the slides' own too.
    notes: list[str]
    page: Path

    def __bool__(self) -> bool:
        return not self.problems


def inspect(
    dataset: str | Path, *, out: str | Path = "cleanslide-inspect", level: Level = "exact", **options: Any
) -> Inspection | Draft:
    """For a folder with no slides.csv, drafts one. Otherwise writes a page, whatever problems it finds."""
    if folder := _unlisted(dataset):
        return draft_list(folder)
    with blaming("options"):
        protocol, problems, notes = Protocol(level=level), Problems(), list[str]()
    prove_writable(Path(out))
    with workshop(checked_options(options)) as shop:
        listing = generated(read_listing(dataset, Path(), shop.store, problems), shop, problems)
        names, plan = listing.all_labelled().slide_names(), Plan()
        tasks = {
            names[row.slide]: Examine.of(row, listing.card, level, shop.cache)
            for row in listing.rows
            if row.slide.is_file()
        }
        for name, task in tasks.items():
            plan.add(task, goal=name)
        complete(shop.executor, plan)
        slides = [SlideReport(name=name, **task.entry.facts) for name, task in tasks.items()]
        if listing.rows and not any(row.labelled for row in listing.rows):
            notes.append("No slide is labelled. `audit` needs no labels, but a run needs annotations or 'clean'.")
            listing = listing.all_labelled()
        with problems.gather():
            opened = open_dataset(listing, protocol, shop.cache, problems)
            notes += opened.notes
            if listing.ink_list:
                read_ink_list(listing.ink_list, listing, opened)
        files = {name: task.entry.path / PICTURE_FILE for name, task in tasks.items()}
        pictures = {name: file.read_bytes() for name, file in files.items() if file.exists()}
    found = list(dict.fromkeys([*problems.found, *(problem for slide in slides for problem in slide.problems)]))
    inspection = Inspection(listing.name, slides, found, notes, Path(out) / "inspection.html")
    write_page(inspection.page, "inspection.html", inspection=inspection, pictures=pictures)
    return inspection


def _unlisted(dataset: str | Path) -> Path | None:
    folder = home_expanded(dataset)
    if dataset in built_in_names("datasets", CARD_FILE) or not folder.is_dir():
        return None
    if any(file.name.lower() == LIST_FILE for file in folder.iterdir()) or read_card(folder).folders:
        return None
    return folder
