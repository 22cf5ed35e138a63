"""Draws a picture of each slide: the truth, and beside it each arm's flags and the region that they are counted in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.counts import FoldEvaluation
from cleanslide.artifact.pools.layout import RANKED, Layout
from cleanslide.artifact.protocol import PRIMARY_REGION
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import IGNORE
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.reports.drawing import BLUE, ORANGE, OUTLINE, OUTSIDE, Canvas, write
from cleanslide.reports.overlays import OVERLAY_FILE, save_with_panels

_PANEL_PX, _GAP_PX, _LINE_PX, _MAX_COLUMNS = 640, 12, 26, 3
_LEGEND = [(OUTLINE, "annotated"), (BLUE, "flagged, annotated"), (ORANGE, "flagged, not annotated")]


@dataclass(frozen=True)
class DrawOverlay(EntryTask):
    stage = "Drawing overlays"
    layout: Layout
    arms: tuple[tuple[str, FoldEvaluation], ...]
    dataset_label: str

    def make(self, draft: Draft, context: TaskContext) -> None:
        flags = ((arm, evaluation.flags(self.layout.slide.name)) for arm, evaluation in self.arms)
        draw_overlay(self.layout, flags, self.dataset_label, draft.path / OVERLAY_FILE)


def draw_overlay(
    layout: Layout, flags_by_arm: Iterable[tuple[str, np.ndarray]], dataset_label: str, file: Path
) -> None:
    slide, flagged = layout.slide, {"": 0}
    canvas = Canvas(slide.pixels.slide, layout.tissue_masks().thumbnail, _PANEL_PX)
    labels, classes, paper = slide.truth.labels(), slide.truth.classes, layout.protocol == "paper"
    region = layout.region(PRIMARY_REGION if paper else RANKED)
    faded = canvas.tint(canvas.faded(), ~region, OUTSIDE, 0.8)
    panels = [("slide and truth", canvas.outlined(canvas.picture, labels, classes, named=True))]
    for arm, flags in flags_by_arm:
        panel = canvas.tint(faded.copy(), flags & (labels == 0), ORANGE, 0.65)
        canvas.tint(panel, flags & (labels > 0), BLUE, 0.65)
        flagged[arm] = int(flags.sum())
        caption = f"{arm}: {flags.sum() / region.sum():.1%} flagged" if region.any() else f"{arm}: no tissue"
        panels.append((caption, canvas.outlined(panel, labels, classes, named=False)))
    state = "clean" if slide.truth.clean else ", ".join(name for name in classes[1:] if name != IGNORE)
    cut = "by the paper's rule" if paper else "at 5% FP, or at a detector's own threshold"
    title = f"{slide.name}, fold {slide.fold}: {state}. Data set: {dataset_label}. Scores are cut {cut}."
    sheet, corners = _sheet(title, f"outside the {PRIMARY_REGION} region" if paper else "not ranked", panels)
    where = {arm: [*corner, *canvas.size, count] for (arm, count), corner in zip(flagged.items(), corners, strict=True)}
    save_with_panels(sheet, where, file)


def _sheet(
    title: str, outside: str, panels: list[tuple[str, Image.Image]]
) -> tuple[Image.Image, list[tuple[int, int]]]:
    """The truth stands alone in the first column, so that arms line up beside it."""
    (truth, *arms), height = panels, panels[0][1].height + _LINE_PX + _GAP_PX
    across = min(_MAX_COLUMNS, math.ceil(math.sqrt(len(arms))))
    width = max(panels[0][1].width, 420) + _GAP_PX
    top = 2 * _LINE_PX + _GAP_PX
    sheet = Image.new("RGB", ((across + 1) * width + _GAP_PX, top + math.ceil(len(arms) / across) * height), "white")
    write(sheet, (_GAP_PX, _LINE_PX * 2 // 3), title)
    x, y = _GAP_PX, _LINE_PX * 5 // 3
    for colour, meaning in [*_LEGEND, (OUTSIDE, outside)]:
        ImageDraw.Draw(sheet).rectangle((x, y - 7, x + 14, y + 7), None if colour == OUTLINE else colour, colour, 2)
        x += 44 + write(sheet, (x + 20, y), meaning)
    places = [(0, 0), *((index // across, 1 + index % across) for index in range(len(arms)))]
    corners = []
    for (row, column), (caption, panel) in zip(places, [truth, *arms], strict=True):
        x, y = _GAP_PX + column * width, top + row * height
        write(sheet, (x, y + _LINE_PX // 2), caption)
        corners.append((x, y + _LINE_PX))
        sheet.paste(panel, corners[-1])
    return sheet, corners


def overlay_tasks(arms: Mapping[str, Sequence[FoldEvaluation]], cohort: Cohort, cache: Cache) -> dict[str, EntryTask]:
    label, tasks = cohort.dataset_record.label, dict[str, EntryTask]()
    for name, layout in cohort.layouts.items():
        shown = tuple((arm, each) for arm, folds in arms.items() for each in folds if each.fold == layout.slide.fold)
        entry = cache.entry("overlays", name, label, [(arm, each.entry.key) for arm, each in shown])
        tasks[name] = DrawOverlay(entry, layout, shown, label)
    return tasks
