"""Reads mask images, whether they mark classes by grey value, palette index or colour."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cleanslide.data.constants import OTHER, UNANNOTATED
from cleanslide.data.datasets.card import AIRAQC_COLOURS, ClassMarking, Colour
from cleanslide.data.slides.slide import flatten, open_image, strips
from cleanslide.errors import BadInput

COLOUR_DISTANCE = 60
BLACK_SUM = 15
_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "F")
_BACKGROUND = "What is unmarked must be 0, black or transparent."
_EXPECTED = "a mask image. Save a mask as PNG or TIFF, and shapes as .xml or .geojson"


@dataclass(frozen=True)
class Mask:
    labels: np.ndarray  # uint8 indices into `classes`, at the file's own scale.
    classes: tuple[str, ...]  # The first is for unannotated pixels.
    pixels: dict[str, int]  # Of each class that occurs.
    unclaimed: list[str]  # Values or colours that no class claims, the commonest first.


def read_mask(path: Path, markings: Mapping[str, ClassMarking]) -> Mask:
    by_value = {marking.value: name.lower() for name, marking in markings.items() if marking.value}
    by_colour = {marking.colour: name.lower() for name, marking in markings.items() if marking.colour}
    with open_image(path, _EXPECTED) as image:
        indexed = _has_blank_palette(image)
        counts, names = _reading(path, image, indexed, by_value, by_colour if by_colour or by_value else _AIRAQC)
        if image.mode == "P" and by_value and not indexed:
            indexed, counts, names = _palette_reading(path, image, by_value, counts, names)
        _check_background(path, counts, names)
        classes = tuple(dict.fromkeys([UNANNOTATED, *sorted(name for name, _ in names.values())]))
        table = np.zeros(max(counts) + 1, np.uint8)
        table[list(names)] = [classes.index(name) for name, _ in names.values()]
        labels = np.empty((image.height, image.width), np.uint8)
        for rows, strip in strips(image):
            labels[rows] = table[_codes(strip, indexed)]
    pixels = dict.fromkeys(classes, 0)
    for code, count in counts.items():
        pixels[names[code][0]] += count
    unclaimed = [names[code][1] for code in sorted(counts, key=lambda code: -counts[code]) if names[code][0] == OTHER]
    return Mask(labels, classes, pixels, unclaimed)


def read_binary_mask(path: Path, *, two_valued: bool) -> np.ndarray:
    """Returns where the mask is not zero. `two_valued` refuses an image with more than two values."""
    with open_image(path, _EXPECTED) as image:
        indexed = _has_blank_palette(image)
        counts = _count_codes(path, image, indexed)
        if len(counts) > 1 and 0 not in counts:
            raise BadInput(f"{path}: has no background. {_BACKGROUND}")
        if two_valued and len(counts.keys() - {0}) > 1:
            raise BadInput(
                f"{path}: has {len(counts)} values, but a finished mask has 0 and one other. Save scores as .npy."
            )
        mask = np.empty((image.height, image.width), bool)
        for rows, strip in strips(image):
            mask[rows] = _codes(strip, indexed) != 0
    return mask


def read_values(path: Path) -> np.ndarray | None:
    """Returns grey values or palette indices, or None for a colour image."""
    with open_image(path, _EXPECTED) as image:
        values = np.asarray(image)
    if values.ndim == 2:
        return values
    return values[..., 0] if (values[..., :1] == values[..., :3]).all() else None


_AIRAQC = {colour: name for name, colour in AIRAQC_COLOURS.items()}
_Names = dict[int, tuple[str, str]]  # For each code, its class and how to show it to the user.


def _codes(image: Image.Image, indexed: bool) -> np.ndarray:
    """Returns one integer for each pixel: its grey value, palette index or packed colour. Transparent is 0."""
    if indexed or image.mode in _GREY_MODES:
        values = np.asarray(image)
        return values if values.dtype == np.uint8 else values.astype(np.int32)
    solid = image.convert("RGBA")
    if image.has_transparency_data:
        # Overlays are exported half transparent; blending them would move their colours.
        solid.putalpha(solid.getchannel("A").point([0] + [255] * 255))
        solid = flatten(solid, "black").convert("RGBA")
    return np.asarray(solid).view("<u4")[..., 0] & 0xFFFFFF


def _unpack(code: int) -> Colour:
    return code & 255, code >> 8 & 255, code >> 16


def _count_codes(path: Path, image: Image.Image, indexed: bool) -> dict[int, int]:
    counts: dict[int, int] = {}
    for _, strip in strips(image):
        if image.mode in ("I", "F") and not np.isin(np.unique(np.asarray(strip)), np.arange(65536)).all():
            raise BadInput(f"{path}: holds values that are not whole numbers from 0 to 65535. Save class values.")
        codes = _codes(strip, indexed)
        marked = codes[codes != 0]
        values, numbers = np.unique(marked, return_counts=True)
        for code, count in zip([0, *values.tolist()], [codes.size - marked.size, *numbers.tolist()], strict=True):
            if count:
                counts[code] = counts.get(code, 0) + count
        if len(counts) > 65536:
            raise BadInput(f"{path}: has as many colours as a photograph. Is it the mask? Save masks as PNG.")
    if counts.keys() == {0} and "A" in image.getbands() and len(image.getchannel("A").getcolors() or ()) > 1:
        raise BadInput(f"{path}: is drawn in black on transparent, and both mean unmarked. Draw it in white.")
    return counts


def _has_blank_palette(image: Image.Image) -> bool:
    """Whether class numbers were saved as a palette image with no colours."""
    return image.mode == "P" and not any(image.getpalette() or ())


def _reading(
    path: Path, image: Image.Image, indexed: bool, by_value: dict[int, str], by_colour: dict[Colour, str]
) -> tuple[dict[int, int], _Names]:
    counts = _count_codes(path, image, indexed)
    greys = {colour[0]: name for colour, name in by_colour.items() if len(set(colour)) == 1} | by_value
    if indexed or image.mode in _GREY_MODES:
        return counts, _name_values(path, {code: code for code in counts}, greys)
    colours = {code: _unpack(code) for code in counts}
    if all(len(set(colour)) == 1 for colour in colours.values()):
        return counts, _name_values(path, {code: colour[0] for code, colour in colours.items()}, greys)
    return counts, {code: (_name_colour(colour, by_colour, greys), str(colour)) for code, colour in colours.items()}


def _palette_reading(
    path: Path, image: Image.Image, by_value: dict[int, str], counts: dict[int, int], names: _Names
) -> tuple[bool, dict[int, int], _Names]:
    """A card's values may mean a palette's indices or its colours. This picks the reading that the card fits."""
    by_index = _reading(path, image, True, by_value, {})

    def claimed(counts: dict[int, int], names: _Names) -> list[tuple[str, int]]:
        return sorted((name, counts[code]) for code, (name, _) in names.items() if name not in (UNANNOTATED, OTHER))

    if not claimed(counts, names):
        return True, *by_index
    if claimed(*by_index) not in ([], claimed(counts, names)):
        raise BadInput(f"{path}: its palette's indices and colours name different classes. Save it as RGB or grey.")
    return False, counts, names


def _check_background(path: Path, counts: dict[int, int], names: _Names) -> None:
    """Refuses masks that would otherwise be read silently as all clean or all artifact."""
    found = {name for name, _ in names.values()}
    if found == {UNANNOTATED} and len(names) > 1:
        faint = next(shown for code, (_, shown) in names.items() if code)
        raise BadInput(f"{path}: is marked only in {faint}, which counts as black. Give it a class in dataset.toml.")
    commonest = max(counts, key=lambda code: counts[code])
    name, shown = names[commonest]
    if len(names) > 1 and name == OTHER and (UNANNOTATED not in found or min(_unpack(commonest)) > 240):
        raise BadInput(f"{path}: is mostly {shown}, which no class claims. {_BACKGROUND}")


def _name_values(path: Path, values: dict[int, int], known: dict[int, str]) -> _Names:
    marked = sorted(set(values.values()) - {0})
    if not known:
        if len(marked) > 1:
            shown = ", ".join(map(str, marked[:8])) + (", ..." if len(marked) > 8 else "")
            raise BadInput(
                f"{path}: has the grey values {shown}, and no class claims them. "
                "Give each class its value in dataset.toml, or save a mask of 0 and 255 as PNG."
            )
        known = dict.fromkeys(marked, "artifact")
    return {code: (known.get(value, OTHER) if value else UNANNOTATED, str(value)) for code, value in values.items()}


def _name_colour(colour: Colour, known: dict[Colour, str], greys: dict[int, str]) -> str:
    if exact := known.get(colour) or (len(set(colour)) == 1 and greys.get(colour[0])):
        return exact
    if sum(colour) <= BLACK_SUM:
        return UNANNOTATED
    distance, name = min(((math.dist(colour, key), name) for key, name in known.items()), default=(math.inf, OTHER))
    return name if distance <= COLOUR_DISTANCE else OTHER
