"""`inspect` reports on every slide of a data set, and on everything that would stop a run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.artifact.pools.ink_list import read_ink_list
from cleanslide.artifact.pools.layout import covered_by, scoring_windows
from cleanslide.artifact.protocol import STANDARD_WINDOW_MIN_TISSUE, ProtocolOptions
from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.annotations.truth import Truth
from cleanslide.data.constants import IGNORE, Level
from cleanslide.data.datasets.dataset import open_dataset, open_row
from cleanslide.data.datasets.discovery import DraftList, draft_list
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, read_card, read_listing
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Slide
from cleanslide.data.tissue import Overview
from cleanslide.errors import Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.plan import Plan, TaskContext, complete
from cleanslide.execution.slides import OpenSlide, generated
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.reports.drawing import BLUE, Canvas, jpeg
from cleanslide.reports.site import render
from cleanslide.userfiles import StrictModel, as_bad_input, expand_home

PICTURE_FILE = "picture.jpg"
_PAGE = "inspection.html"
_PICTURE_PX = 480


class Area(StrictModel):
    mm2: float
    outside: float | None  # The share that is not in the ranked tissue.


class SlideMeasures(StrictModel):
    format: str
    size_px: tuple[int, int]
    bounds: tuple[int, int, int, int] | None
    mpp: float
    mpp_source: str
    level: int
    level_mpp: float
    tissue_mm2: float  # By the robust method.
    windows: int
    label: str
    classes: dict[str, Area]


class SlideReport(StrictModel):
    name: str
    measures: SlideMeasures | None  # None if the slide cannot be read.
    problems: list[str]
    notes: list[str]


@dataclass(frozen=True)
class InspectSlide(OpenSlide):
    stage = "Inspecting slides"

    def make(self, draft: Draft, context: TaskContext) -> None:
        problems, cache = Problems(), context.cache
        draft.facts.update(measures=None, problems=problems.found, notes=[])
        opened = None
        # A slide is worth a look even where its annotation is at fault.
        for row in (self.row, replace(self.row, annotation=None, tissue=None, grandqc=None)):
            with problems.gather():
                opened = opened or open_row(row, self.card, self.level, cache)
        if opened:
            with problems.gather():
                unread = bool(problems.found) or not all(path.is_file() for path in self.row.files())
                self._measure(opened[0], opened[1], unread, cache, draft)
        draft.facts["problems"] = list(dict.fromkeys(problems.found))

    def _measure(self, slide: Slide, truth: Truth, unread: bool, cache: Cache, draft: Draft) -> None:
        with as_bad_input(slide.path):
            overview = Overview(Pixels.of(slide, cache))
        tissue = overview.on_cells(overview.robust())
        labels, windows = truth.labels(), scoring_windows(tissue, STANDARD_WINDOW_MIN_TISSUE)
        region = covered_by(windows, slide.grid) & tissue & truth.reviewed()
        cell_mm2 = slide.cell_mm2
        marked, scored = (
            np.bincount(cells, minlength=len(truth.classes)) for cells in (labels[labels > 0], labels[region])
        )
        classes = {
            name: Area(mm2=cells * cell_mm2, outside=1 - inside / cells if cells and name != IGNORE else None)
            for name, cells, inside in [*zip(truth.classes, marked.tolist(), scored.tolist(), strict=True)][1:]
        }
        label = (
            "unread" if unread else "not labelled" if not self.row.labelled else "clean" if truth.clean else "marked"
        )
        measures = SlideMeasures(
            format=slide.vendor or "plain image",
            size_px=slide.levels[0],
            bounds=slide.bounds,
            mpp=slide.mpp,
            mpp_source="the list" if self.row.mpp else "the file",
            level=slide.level,
            level_mpp=slide.mpp * slide.downsamples[slide.level],
            tissue_mm2=np.count_nonzero(tissue) * cell_mm2,
            windows=len(windows),
            label=label,
            classes=classes,
        )
        draft.facts.update(measures=measures.model_dump(), notes=[*_notes(slide, measures)])
        canvas = Canvas(slide, overview.thumbnail, _PICTURE_PX)
        picture = canvas.tint(canvas.picture, ~region, BLUE, 0.22)
        (draft.path / PICTURE_FILE).write_bytes(jpeg(canvas.outlined(picture, labels, truth.classes, named=True)))


def _notes(slide: Slide, measures: SlideMeasures) -> Iterator[str]:
    if slide.stated_mpp and not 0.95 < slide.mpp / slide.stated_mpp < 1.05:
        yield f"The file states {slide.stated_mpp:.3g} µm/px, which the list overrides."
    if slide.objective and not 0.7 < slide.objective * slide.mpp / 10 < 1.4:
        yield f"The file names a {slide.objective:g}x objective, which its pixel size contradicts. The size is used."
    if not measures.windows:
        yield "No tissue, or too little for one window."
    if sum(area.mm2 for area in measures.classes.values() if area.outside is not None) > 0.95 * measures.tissue_mm2 > 0:
        yield "The annotation is as large as the tissue. Check that it is not a tissue mask."
    shares = [area.outside for area in measures.classes.values() if area.outside is not None]
    if measures.label == "marked" and all(share == 1 for share in shares):
        origin = " Check annotation_origin in dataset.toml." if slide.bounds else ""
        yield f"The annotation misses all scored tissue.{origin}"


@dataclass(frozen=True)
class Inspection:
    name: str
    slides: list[SlideReport]
    problems: list[str]  # All problems, including those of single slides.
    notes: list[str]
    page: Path

    def __bool__(self) -> bool:
        return not self.problems


def inspect(
    dataset: str | Path, *, out: str | Path = "cleanslide-inspect", level: Level = "exact", **options: Any
) -> Inspection | DraftList:
    """For a folder with no slides.csv, drafts one. Otherwise writes a page, whatever problems it finds."""
    if folder := _unlisted(dataset):
        return draft_list(folder)
    with as_bad_input("options"):
        protocol, problems, notes = ProtocolOptions(level=level), Problems(), list[str]()
    check_writable(Path(out))
    (output := OutputFolder(out)).check_free_for([_PAGE])
    with run_context(options) as context:
        listing = generated(read_listing(dataset, Path(), context.store, problems), context, problems)
        names = listing.all_labelled().slide_names()
        tasks = {
            names[row.slide]: InspectSlide.of(row, listing.card, level, context.cache)
            for row in listing.rows
            if row.slide.is_file()
        }
        complete(context.executor, Plan.of(tasks))
        slides = [SlideReport(name=name, **task.entry.facts) for name, task in tasks.items()]
        if listing.rows and not any(row.labelled for row in listing.rows):
            notes.append("No slide is labelled. `audit` needs no labels, but a run needs annotations or 'clean'.")
            listing = listing.all_labelled()
        with problems.gather():
            opened = open_dataset(listing, context.cache, problems, protocol.level)
            notes += opened.notes
            if listing.ink_list:
                read_ink_list(listing.ink_list, listing, opened)
        files = {name: task.entry.path / PICTURE_FILE for name, task in tasks.items()}
        pictures = {name: file.read_bytes() for name, file in files.items() if file.exists()}
    found = list(dict.fromkeys([*problems.found, *(problem for slide in slides for problem in slide.problems)]))
    inspection = Inspection(listing.name, slides, found, notes, Path(out) / _PAGE)
    output.write({_PAGE: render(_PAGE, inspection=inspection, pictures=pictures)})
    return inspection


def _unlisted(dataset: str | Path) -> Path | None:
    folder = expand_home(dataset)
    if dataset in built_in_names("datasets", CARD_FILE) or not folder.is_dir():
        return None
    if any(file.name.lower() == LIST_FILE for file in folder.iterdir()) or read_card(folder).folders:
        return None
    return folder
