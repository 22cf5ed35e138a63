"""What there is to say about one slide and its annotation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cleanslide.boards.drawing import BLUE, Canvas, jpeg
from cleanslide.cache.store import Cache, Draft
from cleanslide.errors import Problems
from cleanslide.pools.boxes import covered_by, scoring_windows
from cleanslide.protocol import CELL_PX, IGNORE
from cleanslide.runs.plan import Context
from cleanslide.runs.tasks import OpenSlide
from cleanslide.slides.dataset import open_row
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import Slide
from cleanslide.slides.truth import Truth
from cleanslide.tissue.survey import glance_at
from cleanslide.userfiles import Strict, blaming

PICTURE_FILE = "picture.jpg"
_PICTURE_PX = 480


class Area(Strict):
    mm2: float
    outside: float | None  # The share that is not in the saturation region, where sensitivity is counted.


class Measures(Strict):
    format: str
    size_px: tuple[int, int]
    bounds: tuple[int, int, int, int] | None
    mpp: float
    mpp_source: str
    level: int
    level_mpp: float
    tissue_mm2: float  # By the saturation method.
    windows: int
    label: str
    classes: dict[str, Area]


class SlideReport(Strict):
    name: str
    measures: Measures | None  # None if the slide cannot be read.
    problems: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Examine(OpenSlide):
    stage = "Inspecting slides"

    def make(self, draft: Draft, context: Context) -> None:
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
        with blaming(slide.path):
            glance = glance_at(Pixels.of(slide, cache.content_digest(slide.files()), cache))
        labels, windows = truth.labels(), scoring_windows(glance.saturated_or_dark)
        region = covered_by(windows, slide.grid) & glance.saturated_or_dark & truth.reviewed()
        cell_mm2 = (CELL_PX * slide.mpp * slide.levels[0][0] / slide.size_px[0] / 1000) ** 2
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
        measures = Measures(
            format=slide.vendor or "plain image",
            size_px=slide.levels[0],
            bounds=slide.bounds,
            mpp=slide.mpp,
            mpp_source="the list" if self.row.mpp else "the file",
            level=slide.level,
            level_mpp=slide.mpp * slide.downsamples[slide.level],
            tissue_mm2=np.count_nonzero(glance.saturated_or_dark) * cell_mm2,
            windows=len(windows),
            label=label,
            classes=classes,
        )
        draft.facts.update(measures=measures.model_dump(), notes=[*_notes(slide, measures)])
        canvas = Canvas(slide, glance.thumbnail, _PICTURE_PX)
        picture = canvas.tint(canvas.picture, ~region, BLUE, 0.22)
        (draft.path / PICTURE_FILE).write_bytes(jpeg(canvas.outlined(picture, labels, truth.classes, named=True)))


def _notes(slide: Slide, measures: Measures) -> Iterator[str]:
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
