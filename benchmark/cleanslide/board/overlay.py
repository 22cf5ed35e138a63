"""One picture a slide: the truth, and beside it each arm's flags and the region that they are counted in."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cleanslide.pools.layout import Layout
from cleanslide.protocol import IGNORE, PRIMARY_REGION
from cleanslide.slides.card import Colour

_PANEL_PX, _GAP_PX, _LINE_PX, _MAX_COLUMNS = 640, 12, 26, 3
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_FALSE, _FOUND, _OUTSIDE, _TRUTH = (230, 159, 0), (0, 114, 178), (208, 214, 208), (0, 0, 0)
_LEGEND = [
    (_TRUTH, "annotated"),
    (_FOUND, "flagged, annotated"),
    (_FALSE, "flagged, not annotated"),
    (_OUTSIDE, f"outside the {PRIMARY_REGION} region"),
]


def draw_overlay(layout: Layout, flags_by_arm: Iterable[tuple[str, np.ndarray]], dataset_label: str) -> Image.Image:
    slide = layout.slide
    rows, columns = slide.pixels.slide.grid
    scale = _PANEL_PX / max(rows, columns)
    size = max(1, round(columns * scale)), max(1, round(rows * scale))

    def shown(cells: np.ndarray) -> np.ndarray:
        return cv2.resize(cells.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)

    picture, labels, region = slide.pixels.overview(size), slide.truth.labels(), layout.region(PRIMARY_REGION)
    outlines = {
        name: cv2.findContours(shown(labels == label), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        for label, name in enumerate(slide.truth.classes)
        if label and name != IGNORE
    }
    faded = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None] * 0.55 + 115).astype(np.uint8).repeat(3, axis=2)
    _tint(faded, shown(~region), _OUTSIDE, 0.8)
    panels = [("slide and truth", picture.copy())]
    for arm, flags in flags_by_arm:
        panel = faded.copy()
        _tint(panel, shown(flags & (labels == 0)), _FALSE, 0.65)
        _tint(panel, shown(flags & (labels > 0)), _FOUND, 0.65)
        panels.append(
            (f"{arm}: {flags.sum() / region.sum():.1%} flagged" if region.any() else f"{arm}: no tissue", panel)
        )
    for _, panel in panels:
        for contours in outlines.values():
            cv2.drawContours(panel, contours, -1, _TRUTH, 2)
    images = [(caption, Image.fromarray(panel)) for caption, panel in panels]
    for name in (name for name, contours in outlines.items() if contours):
        inside = np.pad(shown(labels == slide.truth.classes.index(name)), 1)
        x, y = cv2.minMaxLoc(cv2.distanceTransform(inside, cv2.DIST_L2, 3))[3]  # The deepest point, even of a ring.
        _write(images[0][1], (min(max(x, 30), size[0] - 30), y), name, anchor="mm")
    state = "clean" if slide.truth.clean else ", ".join(outlines)
    return _sheet(f"{slide.name}, fold {slide.fold}: {state}. Data set: {dataset_label}", images)


def _tint(image: np.ndarray, where: np.ndarray, colour: Colour, strength: float) -> None:
    image[where > 0] = image[where > 0] * (1 - strength) + np.array(colour) * strength


def _write(image: Image.Image, place: tuple[int, int], text: str, anchor: str = "lm") -> int:
    font = ImageFont.load_default(16)
    text = " ".join(text.split())
    ImageDraw.Draw(image).text(place, text, "black", font, anchor, stroke_width=2, stroke_fill="white")
    return round(font.getlength(text))


def _sheet(title: str, panels: list[tuple[str, Image.Image]]) -> Image.Image:
    """The truth stands alone in the first column, so that arms line up beside it."""
    (truth, *arms), height = panels, panels[0][1].height + _LINE_PX + _GAP_PX
    across = min(_MAX_COLUMNS, math.ceil(math.sqrt(len(arms))))
    width = max(panels[0][1].width, 420) + _GAP_PX
    top = 2 * _LINE_PX + _GAP_PX
    sheet = Image.new("RGB", ((across + 1) * width + _GAP_PX, top + math.ceil(len(arms) / across) * height), "white")
    _write(sheet, (_GAP_PX, _LINE_PX * 2 // 3), title)
    x, y = _GAP_PX, _LINE_PX * 5 // 3
    for colour, meaning in _LEGEND:
        ImageDraw.Draw(sheet).rectangle((x, y - 7, x + 14, y + 7), None if colour == _TRUTH else colour, colour, 2)
        x += 44 + _write(sheet, (x + 20, y), meaning)
    places = [(0, 0), *((index // across, 1 + index % across) for index in range(len(arms)))]
    for (row, column), (caption, panel) in zip(places, [truth, *arms], strict=True):
        x, y = _GAP_PX + column * width, top + row * height
        _write(sheet, (x, y + _LINE_PX // 2), caption)
        sheet.paste(panel, (x, y + _LINE_PX))
    return sheet
