"""Draws a lymph node with metastases, and outlines them as ASAP does. One pixel is one micrometre."""

from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from cleanslide.cache.digests import seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.data.phantom.fields import blur, ramp, scatter
from cleanslide.data.phantom.histology import Section
from cleanslide.data.phantom.scanner import scanned, write_scan

OUTLINES = "outlines.xml"
# A factor on the optical density in R, G and B, and the scanner's blur.
CENTRES = {"a": ((1.0, 1.0, 1.0), 0.55), "b": ((1.25, 0.95, 0.8), 0.8)}
MAX_LESIONS = 4

Ring = tuple[str, np.ndarray]  # A group, and rows of x and y.


@dataclass(frozen=True)
class NodeRecipe:
    name: str
    centre: str
    lesions: int
    seed: int
    width_px: int
    height_px: int

    def entry(self, cache: Cache) -> Entry:
        return cache.entry("phantom", asdict(self))

    def write(self, folder: Path) -> None:
        """Each slide gets its own stain and blur, which do not depend on whether it holds tumour."""
        drawing, placing, scanning = np.random.default_rng(seed_from(self.seed, self.name)).spawn(3)
        outlines = _lesions(placing, self.lesions, np.array([self.width_px, self.height_px]))
        tint, blur_px = CENTRES[self.centre]
        density = _node(drawing, (self.height_px, self.width_px), outlines) * np.array(tint, np.float32)
        write_scan(scanned(scanning, blur(density, blur_px * scanning.uniform(0.8, 1.25))), self.name, folder)
        if outlines:
            _as_xml(outlines).write(folder / OUTLINES)


def _blob(rng: np.random.Generator, centre: np.ndarray, radius_px: np.ndarray | float, wobble: float) -> np.ndarray:
    turn, waves = np.linspace(0, 2 * np.pi, 90, endpoint=False), np.arange(2, 8)[:, None]
    reach = 1 + (rng.normal(0, wobble, waves.shape) / waves * np.cos(waves * turn + 7 * rng.random(waves.shape))).sum(0)
    return (centre + np.stack([np.cos(turn), np.sin(turn)], axis=1) * reach.clip(0.3)[:, None] * radius_px).round(1)


def _lesions(rng: np.random.Generator, count: int, size: np.ndarray) -> list[Ring]:
    """Lesions may overlap. The first is the largest, and has an island of lymphocytes cut out of it."""
    outlines: list[Ring] = []
    for number in range(count):
        centre, radius_px = size * rng.uniform(0.3, 0.7, 2), rng.uniform(70, 180) + 130 * (number == 0)
        outlines.append(("Tumor", _blob(rng, centre, radius_px, 0.25)))
        outlines += [("Exclusion", _blob(rng, centre, radius_px / 5, 0.15))] if number == 0 else []
    return outlines


def _filled(shape: tuple[int, int], rings: list[np.ndarray]) -> np.ndarray:
    mask = np.zeros(shape, np.uint8)
    for ring in rings:
        cv2.fillPoly(mask, [ring.round().astype(np.int32)], 1)
    return mask.astype(np.float32)


def _node(rng: np.random.Generator, shape: tuple[int, int], outlines: list[Ring]) -> np.ndarray:
    section, size = Section(rng, shape), np.array(shape[::-1])
    edge = _blob(rng, size / 2, size * 0.42, 0.06).clip(40, size - 40)
    whole, inner = _filled(shape, [edge]), _filled(shape, [size / 2 + (edge - size / 2) * 0.96])
    marked, cut = (_filled(shape, [ring for name, ring in outlines if name == each]) for each in ("Tumor", "Exclusion"))
    tumor = marked * (1 - cut)
    swelling, crowding, cytoplasm = rng.uniform(0.88, 1.15), rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.25)
    lymphoid = inner * (1 - tumor)
    pale = ramp(section.noise(150), 1.0, 1.4) * lymphoid  # Germinal centres and sinuses, whose cells are larger.
    section.add_stroma(whole * (1 - inner) * (1 - tumor))
    section.eosin += (lymphoid * 0.3 + pale * 0.08 + tumor * 0.45) * cytoplasm * (1 + section.grain * 0.15)
    section.haematoxylin += lymphoid * 0.1 + tumor * 0.15
    for where, per_mm2, radii_px in (
        (lymphoid * (1 - 0.8 * pale), 19000, (2.5, 2.3)),
        (pale, 5500, (3.8, 3.0)),
        (tumor, 5500, (5.0, 3.7)),
    ):
        section.add_nuclei(scatter(rng, where, per_mm2 * crowding), (radii_px[0] * swelling, radii_px[1] * swelling))
    section.add_blood(scatter(rng, lymphoid * ramp(section.noise(40), 1.7, 2.0), 9000))
    return section.optical_density(np.maximum(whole, tumor))


def _as_xml(outlines: list[Ring]) -> ElementTree.ElementTree:
    root = ElementTree.Element("ASAP_Annotations")
    shapes = ElementTree.SubElement(root, "Annotations")
    for number, (group, ring) in enumerate(outlines):
        shape = ElementTree.SubElement(shapes, "Annotation", Name=f"_{number}", Type="Polygon", PartOfGroup=group)
        points = ElementTree.SubElement(shape, "Coordinates")
        for order, (x, y) in enumerate(ring.tolist()):
            ElementTree.SubElement(points, "Coordinate", Order=str(order), X=str(x), Y=str(y))
    return ElementTree.ElementTree(root)
