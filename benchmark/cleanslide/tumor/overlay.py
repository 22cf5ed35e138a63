"""Draws one picture for each slide: its outlines, its patches' classes, and patches before and after normalisation."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from cleanslide.cache.store import Draft, Entry
from cleanslide.data.tissue import BRIGHTNESS_PX
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.reports.drawing import BLUE, ORANGE, OUTLINE, write
from cleanslide.reports.overlays import OVERLAY_FILE, save_with_panels
from cleanslide.tumor.patches.extraction import Preview
from cleanslide.tumor.protocol import CLASSES
from cleanslide.tumor.view import CLASS_GRID

_TISSUE = 0, 158, 115
_COLOURS = (BLUE, BLUE, (240, 228, 66), (213, 94, 0))
_GAP_PX, _TOP_PX = 12, 84


@dataclass(frozen=True)
class DrawPatches(EntryTask):
    stage = "Drawing overlays"
    extracted: Entry
    title: str

    def make(self, draft: Draft, context: TaskContext) -> None:
        draw_patches(Preview.load(self.extracted.path), self.title, draft.path / OVERLAY_FILE)


def draw_patches(preview: Preview, title: str, file: Path) -> None:
    whole = _outlined(_outlined(preview.thumbnail.copy(), preview.tissue, _TISSUE), preview.tumor, OUTLINE)
    cv2.rectangle(whole, preview.close_up_box[:2].tolist(), preview.close_up_box[2:].tolist(), ORANGE, 2)
    near = _outlined(preview.close_up // 2 + 127, preview.close_up_tumor, OUTLINE)
    for kind, x, y in preview.centres.tolist():
        cv2.circle(near, (x, y), 4, OUTLINE, -1, cv2.LINE_AA)
        cv2.circle(near, (x, y), 3, _COLOURS[kind], -1, cv2.LINE_AA)
    lefts, size = [_GAP_PX + column * (BRIGHTNESS_PX + _GAP_PX) for column in range(3)], 128
    sheet = Image.new("RGB", (lefts[2] + 4 * size + 2 * _GAP_PX, _TOP_PX + BRIGHTNESS_PX + _GAP_PX), "white")
    write(sheet, (_GAP_PX, 16), title)
    x = _GAP_PX
    kinds = sorted({*preview.centres[:, 0].tolist()})
    for colour, meaning in [(_TISSUE, "tissue"), (OUTLINE, "tumour"), *((_COLOURS[k], CLASSES[k]) for k in kinds)]:
        ImageDraw.Draw(sheet).rectangle((x, 35, x + 14, 49), colour)
        x += 44 + write(sheet, (x + 20, 42), meaning)
    captions = (
        "the slide",
        "in the orange box: the centres of all its patches",
        "drawn patches, as scanned and as stored",
    )
    for left, caption in zip(lefts, captions, strict=True):
        write(sheet, (left, _TOP_PX - 13), caption)
    sheet.paste(Image.fromarray(whole), (lefts[0], _TOP_PX))
    sheet.paste(Image.fromarray(near), (lefts[1], _TOP_PX))
    for row, kind in enumerate(dict.fromkeys(preview.kinds.tolist())):
        top = _TOP_PX + row * (size + 36)
        for column, pair in enumerate(preview.samples[preview.kinds == kind]):
            sheet.paste(Image.fromarray(np.hstack(pair)), (lefts[2] + column * (2 * size + _GAP_PX), top))
        write(sheet, (lefts[2], top + size + 12), CLASSES[kind])
    panels = {
        "": [lefts[0], _TOP_PX, *whole.shape[1::-1], 0],
        CLASS_GRID: [lefts[1], _TOP_PX, BRIGHTNESS_PX, BRIGHTNESS_PX, 0],
    }
    save_with_panels(sheet, panels, file)


def _outlined(image: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(image, contours, -1, colour, 2)
