"""Reads the shapes in ASAP's XML and QuPath's GeoJSON, in the pixels of level 0."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.geometry import shape as geojson_shape
from shapely.geometry.base import BaseGeometry

from cleanslide.errors import BadInput
from cleanslide.userfiles import as_bad_input, check_size, read_json

MAX_BYTES = 200_000_000
_MAX_COORDINATE = 1e8
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_NO_AREA = shapely.Polygon()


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
