"""Draws arrays of the cell grid over a slide's thumbnail."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cleanslide.data.constants import IGNORE
from cleanslide.data.datasets.card import Colour
from cleanslide.data.slides.slide import Slide

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
ORANGE, BLUE, OUTSIDE, OUTLINE = (230, 159, 0), (0, 114, 178), (208, 214, 208), (0, 0, 0)


class Canvas:
    """Shows the slide's scan bounds, with `side_px` as their longer side."""

    def __init__(self, slide: Slide, thumbnail: np.ndarray, side_px: int) -> None:
        self._cells, (width, height) = slide.scanned_cells, slide.scanned[2:]
        scale = side_px / max(width, height)
        self.size = max(1, round(width * scale)), max(1, round(height * scale))
        self.picture = cv2.resize(thumbnail, self.size, interpolation=cv2.INTER_AREA)

    def faded(self) -> np.ndarray:
        return (cv2.cvtColor(self.picture, cv2.COLOR_RGB2GRAY)[..., None] * 0.55 + 115).astype(np.uint8).repeat(3, 2)

    def tint(self, image: np.ndarray, cells: np.ndarray, colour: Colour, strength: float) -> np.ndarray:
        where = self._shown(cells) > 0
        image[where] = image[where] * (1 - strength) + np.array(colour) * strength
        return image

    def outlined(self, image: np.ndarray, labels: np.ndarray, classes: Sequence[str], named: bool) -> Image.Image:
        shown, names = self._shown(labels), {}
        for label, name in enumerate(classes):
            if label and name != IGNORE and (inside := (shown == label).astype(np.uint8)).any():
                contours = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
                cv2.drawContours(image, contours, -1, OUTLINE, 2)
                # The deepest point, even of a ring.
                names[name] = cv2.minMaxLoc(cv2.distanceTransform(np.pad(inside, 1), cv2.DIST_L2, 3))[3]
        drawn = Image.fromarray(image)
        for name, (x, y) in names.items() if named else ():
            write(drawn, (min(max(x, 30), self.size[0] - 30), y), name, anchor="mm")
        return drawn

    def _shown(self, cells: np.ndarray) -> np.ndarray:
        return cv2.resize(cells[self._cells].astype(np.uint8), self.size, interpolation=cv2.INTER_NEAREST_EXACT)


def write(image: Image.Image, place: tuple[int, int], text: str, anchor: str = "lm") -> int:
    font = ImageFont.load_default(16)
    text = " ".join(text.split())
    ImageDraw.Draw(image).text(place, text, "black", font, anchor, stroke_width=2, stroke_fill="white")
    return round(font.getlength(text))


def jpeg(image: np.ndarray | Image.Image) -> bytes:
    return cv2.imencode(".jpg", np.asarray(image)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
