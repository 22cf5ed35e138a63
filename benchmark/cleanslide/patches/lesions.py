"""What a slide's annotation says of tumour."""

from dataclasses import dataclass, field
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.errors import BadInput
from cleanslide.slides.card import Card, Marking, Shapes
from cleanslide.slides.outlines import read_outlines
from cleanslide.slides.slide import Slide
from cleanslide.slides.truth import SHAPE_SUFFIXES

TUMOR = "tumor"
_USUAL = {TUMOR: Marking(names=["tumour", "tumors", "tumours", "metastasis", "metastases", "_0", "_1"])}
_NO_TUMOR = ["normal", "negative", "clean", "background", "glass"]  # Inside a lesion, these are cut out of it.
_USUAL_SHAPES = Shapes(exclusions=Shapes().exclusions + _NO_TUMOR, skip=["tissue", "roi", "region"])


@dataclass(frozen=True)
class Lesions:
    tumor: BaseGeometry = field(default_factory=shapely.Polygon)  # United, and less its exclusions.
    unsure: BaseGeometry = field(default_factory=shapely.Polygon)  # Shapes of other classes. No patch touches them.
    remarks: tuple[str, ...] = ()


def read_lesions(path: Path, slide: Slide, card: Card) -> Lesions:
    if path.suffix.lower() not in SHAPE_SUFFIXES:
        raise BadInput(f"{path}: the tumour track takes polygons, as ASAP XML or QuPath GeoJSON.")
    shapes = _USUAL_SHAPES.model_copy(update=card.shapes.model_dump(exclude_unset=True))
    card = card.model_copy(update={"classes": card.classes or _USUAL, "shapes": shapes})
    found = read_outlines(path, slide, card, sole=TUMOR)
    tumor, unsure = (
        shapely.union_all([area for name, area in found.outlines if (name == TUMOR) == wanted])
        for wanted in (True, False)
    )
    if not tumor.area:
        raise BadInput(
            f"{path}: outlines no tumour. Name its group in dataset.toml, as [classes] tumor.names, "
            "or write 'normal' in its place."
        )
    return Lesions(tumor, unsure, tuple(found.remarks))
