"""Lists and opens the slides that `apply` was given. Each is opened on its own, so that one's fault stops no other."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from cleanslide.artifact.pools.layout import Layout
from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache
from cleanslide.data.annotations.truth import read_truth
from cleanslide.data.constants import Level
from cleanslide.data.datasets.card import Card
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.discovery import slides_in
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, Listing, find_listing
from cleanslide.data.datasets.slide_list import Row
from cleanslide.data.datasets.splits import check_names
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import describe_slide
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.execution.context import RunContext
from cleanslide.execution.slides import generated
from cleanslide.userfiles import as_bad_input, expand_home


def read_batch(given: Sequence[str | Path], context: RunContext, notes: list[str]) -> Listing:
    """Joins files, folders and data sets into one list. Annotations are not read."""
    problems, rows, recipes, homes = Problems(), dict[Path, Row](), dict[Path, str](), []
    for name in given:
        path = expand_home(name).absolute()
        with problems.gather():
            if _is_data_set(name, path):
                listing = generated(find_listing(name, Path(), context.store, problems), context, problems)
                found, home, recipes = listing.rows, listing.home, recipes | (listing.recipes or {})
                listed = {file for row in found for file in (*row.files(), row.grandqc)}
                beside = slides_in(path)[0] if path.is_dir() else []
                if unlisted := [file.name for file in beside if file not in listed]:
                    notes.append(
                        f"These slides are in {path} but not in its list, and were left out: {shorten_list(unlisted)}."
                    )
            else:
                files, others = slides_in(path) if path.is_dir() else ([path], [])
                found = [Row(str(file), file, True, None, None, "", "", None) for file in files]
                home = path if path.is_dir() else path.parent
                notes += (
                    [f"These files were not taken for slides: {shorten_list([file.name for file in others])}."]
                    if others
                    else []
                )
            homes.append(home)
            for row in found:
                first = rows.get(key := row.slide.resolve(), row)
                if first.mpp and row.mpp and first.mpp != row.mpp:
                    problems.add(f"{row.place}: gives {row.slide.name} another mpp than {first.place} does.")
                rows[key] = replace(first, annotation=None, tissue=None, grandqc=None, mpp=first.mpp or row.mpp)
    if not rows and not problems.found:
        problems.add(f"{', '.join(map(str, given)) or 'SLIDE'}: no slide there. Give files, folders or a data set.")
    problems.raise_any()
    home = Path(os.path.commonpath(homes))
    batch = Listing(
        home / LIST_FILE, Card(), sorted(rows.values(), key=lambda row: row.slide), home, recipes
    ).all_labelled()
    check_names(batch, problems)
    problems.raise_any()
    return batch


def _is_data_set(name: str | Path, path: Path) -> bool:
    built_in = isinstance(name, str) and name in built_in_names("datasets", CARD_FILE)
    listed = path.is_dir() and any(file.name.lower() in (LIST_FILE, CARD_FILE) for file in path.iterdir())
    return built_in or listed or path.suffix.lower() == ".csv"


def open_batch(batch: Listing, level: Level, mpp: float | None, cache: Cache) -> dict[str, Layout | str]:
    """Returns each slide's layout, or why it cannot be read. `mpp` is for slides that state no pixel size."""
    names = batch.slide_names()

    def opened(row: Row) -> Layout | str:
        try:
            with as_bad_input(row.slide):
                row.slide.stat()
                if any("\ud800" <= letter <= "\udfff" for letter in str(row.slide)):
                    raise BadInput(f"{str(row.slide)!r}: its path is not UTF-8 text. Rename it.")
                try:
                    slide = describe_slide(row.slide, row.mpp, level)
                except BadInput:
                    slide = describe_slide(row.slide, row.mpp or mpp, level)
                pixels = Pixels.of(slide, cache)
        except BadInput as error:
            return str(error).replace("in the column 'mpp' of slides.csv", "with --mpp")
        name, identity = names[row.slide], (batch.recipes or {}).get(row.slide, pixels.source.digest)
        truth = read_truth(slide, None, None, batch.card, cache)
        return Layout.of(LabelledSlide(name, name, "", identity, pixels, truth), cache)

    with ThreadPoolExecutor(4) as threads:  # Hashing releases the interpreter's lock.
        return dict(zip((names[row.slide] for row in batch.rows), threads.map(opened, batch.rows), strict=True))
