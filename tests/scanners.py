"""Slide files as scanners write them, and annotations as ASAP and QuPath save them."""

import json

import numpy as np
import shapely
import tifffile


def write_leica(path, pixels, corner, glass_px):
    """At 1 µm/px: a scanned region at `corner` of a larger glass, which OpenSlide gives as scan bounds."""
    (height, width), nm = pixels.shape[:2], 1000
    description = f"""<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection name="c" sizeX="{glass_px[0] * nm}" sizeY="{glass_px[1] * nm}"><image name="i">
    <creationDate>2020-01-01T00:00:00Z</creationDate><device model="SCN400" version="1"/>
    <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{corner[0] * nm}" offsetY="{corner[1] * nm}"/>
    <scanSettings><objectiveSettings><objective>10</objective></objectiveSettings><illuminationSettings>
    <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
    </illuminationSettings>
    </scanSettings></image></collection></scn>"""
    size = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None, **size)
    return path


def write_aperio(path, pixels, mpp, objective):
    description = f"Aperio Image Library v12\n|AppMag = {objective}|MPP = {mpp}"
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None)
    return path


def write_asap(path, shapes, parents=(), mark="."):
    """Each shape is (group, points) or (group, points, type). `parents` gives groups' own groups."""

    def annotation(group, points, kind="Polygon"):
        coordinates = "".join(
            f'<Coordinate Order="{order}" X="{x:.4f}" Y="{y:.4f}"/>'.replace(".", mark)
            for order, (x, y) in enumerate(points)
        )
        head = f'<Annotation Name="Annotation" Type="{kind}" PartOfGroup="{group}">'
        return f"{head}<Coordinates>{coordinates}</Coordinates></Annotation>"

    annotations = "".join(annotation(*shape) for shape in shapes)
    groups = "".join(f'<Group Name="{name}" PartOfGroup="{parent}"/>' for name, parent in dict(parents).items())
    body = f"<Annotations>{annotations}</Annotations><AnnotationGroups>{groups}</AnnotationGroups>"
    path.write_text(f'<?xml version="1.0"?><ASAP_Annotations>{body}</ASAP_Annotations>')
    return path


def write_qupath(path, shapes):
    """Each shape is (classification or None, a shapely geometry), or has further properties as a third."""
    features = [
        {
            "type": "Feature",
            "geometry": geometry.__geo_interface__,
            "properties": ({"classification": {"name": name}} if name else {}) | dict(*more),
        }
        for name, geometry, *more in shapes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def corners(*box):
    return np.array(shapely.box(*box).exterior.coords[:-1])
