"""Decides what an annotation's shapes mean: their classes, what is cut out of them, and what is skipped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.data.annotations.shapes import Shape, read_shapes
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED
from cleanslide.data.datasets.card import AIRAQC_COLOURS, MAX_CLASSES, Card
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput

_UNCLASSIFIED = "unclassified"

Outline = tuple[str, BaseGeometry]


@dataclass(frozen=True)
class Outlines:
    outlines: list[Outline]  # The largest first, so that a small shape lies on top of a large one.
    remarks: list[str]

    def marked_area(self) -> float:
        return shapely.union_all([area for name, area in self.outlines if name != IGNORE]).area


def read_outlines(path: Path, slide: Slide, card: Card, sole: str = "artifact") -> Outlines:
    """`sole` is the class to use if no shape in the file has one."""
    known = _known_names(card)
    kept: list[Shape] = []
    holes: list[Shape] = []
    skipped = Counter[str]()
    for shape in _placed(path, slide, card):
        # The innermost group that means something decides, but a shape is skipped only for its own.
        own = shape.groups[0].split(": ")[-1] if shape.groups else _UNCLASSIFIED
        group = next((name for name in shape.groups if name in known or name in card.shapes.exclusions), None)
        if not shape.drawn:
            skipped["detected"] += 1
        elif own in card.shapes.skip and own not in known:
            skipped[f"in '{own}'"] += 1
        elif shape.area.is_empty:
            skipped["with no area"] += 1
        elif group and group not in known:
            holes.append(replace(shape, groups=shape.groups[shape.groups.index(group) :]))
        else:
            kept.append(shape)
    if not kept and (holes or skipped["with no area"] or skipped["detected"]):
        raise BadInput(
            f"{path}: has only dots, lines, exclusions or detected objects, which mark no area. "
            f"Outline each {sole}, or write 'clean' in its place."
        )
    classes, remarks = _classes(path, kept, known, card, sole)
    if skipped:
        remarks.append(f"skipped shapes: {', '.join(f'{count} {why}' for why, count in sorted(skipped.items()))}")
    if holes:
        remarks.append(f"exclusions cut out: {len(holes)}")
    outlines = list(zip(classes, _subtract(holes, kept, classes), strict=True))
    return _on_the_slide(path, slide, outlines, remarks)


def read_tissue_outlines(path: Path, slide: Slide, card: Card) -> BaseGeometry:
    """Returns the union of the shapes of the class `tissue` or, if there are none, of all shapes."""
    shapes = [shape for shape in _placed(path, slide, card) if not shape.area.is_empty]
    holes = [shape for shape in shapes if set(shape.groups) & set(card.shapes.exclusions)]
    shapes = [shape for shape in shapes if not set(shape.groups) & set(card.shapes.exclusions)]
    shapes = [shape for shape in shapes if "tissue" in shape.groups] or shapes
    areas = _subtract(holes, shapes, ["tissue"] * len(shapes))
    found = _on_the_slide(path, slide, [("tissue", area) for area in areas], [])
    return shapely.union_all([area for _, area in found.outlines])


def _placed(path: Path, slide: Slide, card: Card) -> list[Shape]:
    """Moves shapes to the slide's coordinates. QuPath counts from the corner of the scan bounds."""
    origin = card.annotation_origin or ("slide" if path.suffix.lower() == ".xml" else "bounds")
    corner = slide.scanned[:2] if origin == "bounds" else (0, 0)
    return [replace(each, area=shapely.transform(each.area, lambda xy: xy + corner)) for each in read_shapes(path)]


def _known_names(card: Card) -> dict[str, str]:
    if not card.classes:
        return {name: name for name in (*AIRAQC_COLOURS, IGNORE)}
    named = {alias: name.lower() for name, marking in card.classes.items() for alias in marking.names or ()}
    return {IGNORE: IGNORE} | {name.lower(): name.lower() for name in card.classes} | named


def _classes(
    path: Path, shapes: Sequence[Shape], known: dict[str, str], card: Card, sole: str
) -> tuple[list[str], list[str]]:
    def claimed(shape: Shape) -> str | None:
        return next((known[name] for name in shape.groups or (shape.title, _UNCLASSIFIED) if name in known), None)

    found = [claimed(shape) or (shape.groups[0] if shape.groups and not card.classes else None) for shape in shapes]
    unclassified = [shape.area for shape, name in zip(shapes, found, strict=True) if not (name or shape.groups)]
    classified = shapely.STRtree([shape.area for shape, name in zip(shapes, found, strict=True) if name])
    if unclassified and classified.query(unclassified, "contains").size:
        raise BadInput(
            f"{path}: an unclassified shape lies around classified ones, so it may be no {sole}. Classify it, "
            f"or add '{_UNCLASSIFIED}' to shapes.skip in dataset.toml."
        )
    if len(unclassified) == len(shapes) and (not card.classes or sole in known):
        return [known.get(sole, sole)] * len(shapes), []
    if len(set(found)) > MAX_CLASSES or UNANNOTATED in found:
        raise BadInput(f"{path}: has over {MAX_CLASSES} classes, or one named '{UNANNOTATED}'. Name yours in the card.")
    unclaimed = {(*shape.groups, _UNCLASSIFIED)[0] for shape, name in zip(shapes, found, strict=True) if not name}
    remarks = [f"no class claims the shapes {', '.join(sorted(unclaimed)[:8])}; counted as '{OTHER}'"]
    return [name or OTHER for name in found], remarks if unclaimed else []


def _subtract(holes: Sequence[Shape], shapes: Sequence[Shape], classes: Sequence[str]) -> list[BaseGeometry]:
    """Cuts exclusions out of shapes. One inside a group cuts only that group, and a shape wholly inside one stays."""
    tree = shapely.STRtree([hole.area for hole in holes])

    def cuts(hole: Shape, shape: Shape, name: str) -> bool:
        applies = hole.groups[1] in shape.groups if hole.groups[1:] else name != IGNORE
        return applies and not hole.area.contains_properly(shape.area)

    areas = []
    for shape, name in zip(shapes, classes, strict=True):
        cut = [holes[index].area for index in tree.query(shape.area) if cuts(holes[index], shape, name)]
        areas.append(shape.area.difference(shapely.union_all(cut)) if cut else shape.area)
    return areas


def _on_the_slide(path: Path, slide: Slide, outlines: list[Outline], remarks: list[str]) -> Outlines:
    left, top, width, height = slide.scanned
    frame = shapely.box(left, top, left + width, top + height)
    clipped = [(name, area if frame.contains(area) else area.intersection(frame)) for name, area in outlines]
    lost = sum(bool(before.area) and not after.area for (_, before), (_, after) in zip(outlines, clipped, strict=True))
    drawn, kept = (sum(area.area for name, area in side if name != IGNORE) for side in (outlines, clipped))
    if 2 * kept < drawn or 2 * lost > len(outlines):
        hint = ", or set annotation_origin in dataset.toml" if slide.bounds else ""
        raise BadInput(
            f"{path}: lies mostly outside the {width} x {height} px of the scan in {slide.path.name}. "
            f"Check that it was drawn on this slide, at full resolution{hint}."
        )
    remarks = remarks + ([f"shapes outside the slide: {lost}"] if lost else [])
    return Outlines(sorted((each for each in clipped if each[1].area), key=lambda o: (-o[1].area, o[0])), remarks)
