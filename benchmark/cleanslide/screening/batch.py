"""The slides that `apply` was given, each opened on its own, so that one's fault is no other's."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache
from cleanslide.cohorts.draft import slides_in
from cleanslide.errors import BadInput, Problems, some
from cleanslide.pools.layout import Layout
from cleanslide.protocol import Level
from cleanslide.runs.options import Workshop
from cleanslide.runs.preparing import generated
from cleanslide.slides.card import Card
from cleanslide.slides.dataset import LabelledSlide, check_names
from cleanslide.slides.listing import CARD_FILE, LIST_FILE, Listing, find_listing
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import describe_slide
from cleanslide.slides.slide_list import Row
from cleanslide.slides.truth import read_truth
from cleanslide.userfiles import blaming, home_expanded


def read_batch(given: Sequence[str | Path], shop: Workshop, notes: list[str]) -> Listing:
    """Files, folders and data sets, as one list. Annotations are not read."""
    problems, rows, recipes, homes = Problems(), dict[Path, Row](), dict[Path, str](), []
    for name in given:
        path = home_expanded(name).absolute()
        with problems.gather():
            if _is_data_set(name, path):
                listing = generated(find_listing(name, Path(), shop.store, problems), shop, problems)
                found, home, recipes = listing.rows, listing.home, recipes | (listing.recipes or {})
                listed = {file for row in found for file in (*row.files(), row.grandqc)}
                if (
                    unlisted := [file.name for file in slides_in(path)[0] if file not in listed]
                    if path.is_dir()
                    else []
                ):
                    notes.append(f"In {path}, but not in its list, and so left out: {some(unlisted)}.")
            else:
                files, others = slides_in(path) if path.is_dir() else ([path], [])
                found = [Row(str(file), file, True, None, None, "", "", None) for file in files]
                home = path if path.is_dir() else path.parent
                notes += [f"Not taken for slides: {some([file.name for file in others])}."] if others else []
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
    """By name, each slide's layout, or why it cannot be read. `mpp` is for those that state none."""
    names = batch.slide_names()

    def opened(row: Row) -> Layout | str:
        try:
            with blaming(row.slide):
                row.slide.stat()
                if any("\ud800" <= letter <= "\udfff" for letter in str(row.slide)):
                    raise BadInput(f"{str(row.slide)!r}: its path is not UTF-8 text. Rename it.")
                try:
                    slide = describe_slide(row.slide, row.mpp, level)
                except BadInput:
                    slide = describe_slide(row.slide, row.mpp or mpp, level)
                content = cache.content_digest(slide.files())
        except BadInput as error:
            return str(error).replace("in the column 'mpp' of slides.csv", "with --mpp")
        name, identity = names[row.slide], (batch.recipes or {}).get(row.slide, content)
        truth = read_truth(slide, None, None, batch.card, cache)
        return Layout.of(LabelledSlide(name, name, "", identity, Pixels.of(slide, content, cache), truth), cache)

    with ThreadPoolExecutor(4) as threads:  # Hashing lets go of the interpreter.
        return dict(zip((names[row.slide] for row in batch.rows), threads.map(opened, batch.rows), strict=True))
