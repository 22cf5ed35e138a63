"""Reads ASAP's XML and QuPath's GeoJSON, and decides which shapes are marked, cut out or skipped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.geometry import shape as geojson_shape
from shapely.geometry.base import BaseGeometry

from cleanslide.data.annotations.names import kind_of, type_named
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED
from cleanslide.data.datasets.card import AIRAQC_COLOURS, MAX_CLASSES, Card
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput
from cleanslide.userfiles import as_bad_input, check_size, read_json

MAX_BYTES = 200_000_000
_MAX_COORDINATE = 1e8
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_NO_AREA = shapely.Polygon()
_UNCLASSIFIED = "unclassified"
Outline = tuple[str, BaseGeometry]


@dataclass(frozen=True)
class Shape:
    groups: tuple[str, ...]  # In lower case, from its own outwards. Empty if it is unclassified.
    title: str  # The shape's own name.
    area: BaseGeometry  # Empty for a dot or a line.
    drawn: bool = True  # False for what QuPath detected, such as cells.


def read_shapes(path: Path) -> list[Shape]:
    check_size(path, MAX_BYTES, "an annotation")
    return list(_asap(path) if path.suffix.lower() == ".xml" else _qupath(path))


def _plain(name: object) -> str:
    return " ".join(str(name or "").lower().split()).rstrip("*")  # QuPath ends some classes with a star.


def _repaired(geometry: BaseGeometry) -> BaseGeometry:
    """Repairs freehand outlines that cross themselves. Everything that the line goes around counts as inside."""
    if not (np.abs(shapely.get_coordinates(geometry)) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a place on a slide")
    if geometry.geom_type == "GeometryCollection":
        return shapely.union_all([_NO_AREA, *map(_repaired, shapely.get_parts(geometry))])
    if "Polygon" not in geometry.geom_type:
        return _NO_AREA
    return geometry if geometry.is_valid else shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def _asap(path: Path) -> Iterator[Shape]:
    try:
        with as_bad_input(path):
            root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadInput(f"{path}: not valid XML: {error}.") from None
    if root.tag != "ASAP_Annotations":
        raise BadInput(f"{path}: is XML of <{root.tag}>, not ASAP's. Export it as ASAP XML, GeoJSON or a mask.")
    parents = {_plain(group.get("Name")): _plain(group.get("PartOfGroup")) for group in root.iter("Group")}
    for number, element in enumerate(root.iter("Annotation"), 1):
        groups, group = list[str](), _plain(element.get("PartOfGroup"))
        while group not in ("", "none", *groups):
            groups.append(group)
            group = parents.get(group, "")
        try:
            area = _asap_area(element)
        except (ValueError, KeyError):
            raise BadInput(f"{path}: shape {number} has a coordinate that is missing or not a number.") from None
        yield Shape(tuple(groups), _plain(element.get("Name")), area)


def _asap_area(element: ElementTree.Element) -> BaseGeometry:
    kind = _plain(element.get("Type", "polygon"))
    ordered = sorted(element.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
    # ASAP writes numbers in the language of the machine that it runs on.
    points = [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in ordered]
    if kind == "rectangle" and len(points) == 2:
        return _repaired(shapely.MultiPoint(points).envelope)
    return _repaired(shapely.Polygon(points)) if kind in _ASAP_AREAS and len(points) > 2 else _NO_AREA


def _qupath(path: Path) -> Iterator[Shape]:
    content = read_json(path)
    features = content.get("features", [content]) if isinstance(content, dict) else content
    if not isinstance(features, list) or not all(isinstance(each, dict) and "type" in each for each in features):
        raise BadInput(f"{path}: is JSON, but not GeoJSON. In QuPath, use 'Export objects as GeoJSON'.")
    for number, feature in enumerate(features, 1):
        try:
            yield _feature(feature)
        except (ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
            raise BadInput(f"{path}: shape {number} is not valid GeoJSON: {error}.") from None


def _feature(feature: dict[str, Any]) -> Shape:
    properties, geometry = feature.get("properties") or {}, feature.get("geometry", feature)
    stated = properties.get("classification") or {}
    names = [stated] if isinstance(stated, str) else stated.get("names") or [stated.get("name")]
    parts = [plain for name in names for part in str(name or "").split(":") if (plain := _plain(part))]
    # A derived class, such as "Pen: Blue", lies inside its parent.
    nested = (name for depth in range(len(parts), 0, -1) for name in (": ".join(parts[:depth]), parts[depth - 1]))
    groups = tuple(dict.fromkeys(nested))
    kind = _plain(properties.get("objectType") or properties.get("object_type") or feature.get("id"))
    machine_made = ("cell", "tmacore", "tma_core", "root") + (() if groups else ("detection", "tile"))
    drawn = kind.removeprefix("path").removesuffix("object") not in machine_made
    area = _repaired(geojson_shape(geometry)) if geometry and drawn else _NO_AREA
    return Shape(groups, _plain(properties.get("name")), area, drawn)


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
    skipped, of_tissue = Counter[str](), False
    for shape in _placed(path, slide, card):
        # The innermost group that means something decides, but a shape is skipped only for its own.
        own = shape.groups[0].split(": ")[-1] if shape.groups else _UNCLASSIFIED
        group = next((name for name in shape.groups if name in known or name in card.shapes.exclusions), None)
        if not shape.drawn:
            skipped["detected"] += 1
        elif own not in known and (own in card.shapes.skip or (not group and _kind(shape, card) == "tissue")):
            skipped[f"in '{own}'"] += 1
            of_tissue |= own not in card.shapes.skip
        elif shape.area.is_empty:
            skipped["with no area"] += 1
        elif group and group not in known:
            holes.append(replace(shape, groups=shape.groups[shape.groups.index(group) :]))
        else:
            kept.append(shape)
    if not kept and not of_tissue and (holes or skipped["with no area"] or skipped["detected"]):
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


def _kind(shape: Shape, card: Card) -> str | None:
    """Says what a shape marks, if none of its groups is a known class."""
    if card.classes or not shape.groups:
        return None
    return "artifact" if card.takes_any_name else kind_of(shape.groups)


def _classes(
    path: Path, shapes: Sequence[Shape], known: dict[str, str], card: Card, sole: str
) -> tuple[list[str], list[str]]:
    def claimed(shape: Shape) -> str | None:
        return next((known[name] for name in shape.groups or (shape.title, _UNCLASSIFIED) if name in known), None)

    def own_type(shape: Shape) -> str | None:
        if _kind(shape, card) != "artifact":
            return None
        return shape.groups[0] if card.takes_any_name else type_named(shape.groups[0])

    found = [claimed(shape) or own_type(shape) for shape in shapes]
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
