"""Draws clean H&E sections and lymph nodes with metastases, in optical density at 1 µm per pixel."""

from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from cleanslide.cache.digests import seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.data.injector import ramp
from cleanslide.data.phantom.fields import (
    ImageShape,
    Scatter,
    blur,
    depth,
    draw_ellipses,
    mosaic,
    scatter,
    smooth_noise,
)
from cleanslide.data.phantom.scanner import scanned, write_scan

# Optical density in R, G and B of one unit of haematoxylin, eosin and red cells.
_STAINS = np.array([[0.62, 0.78, 0.40], [0.07, 0.50, 0.27], [0.06, 0.62, 0.50]], np.float32)
_LAYOUT_SCALE = 8
OUTLINES = "outlines.xml"
# A factor on the optical density in R, G and B, and the scanner's blur.
CENTRES = {"a": ((1.0, 1.0, 1.0), 0.55), "b": ((1.25, 0.95, 0.8), 0.8)}
MAX_LESIONS = 4
Ring = tuple[str, np.ndarray]  # A group, and rows of x and y.


@dataclass(frozen=True)
class Organ:
    """Shares of the section. The rest is stroma."""

    dense: float
    fat: float = 0.0
    alveoli: float = 0.0
    frozen: bool = False


ORGANS = {
    "lung": Organ(dense=0.42, alveoli=0.44),
    "breast": Organ(dense=0.34, fat=0.42),
    "stomach": Organ(dense=0.58, fat=0.12),
    "cervix": Organ(dense=0.55),
    "frozen": Organ(dense=0.6, frozen=True),
}


class Section:
    """Amounts of each stain, which the kinds of tissue add to in turn."""

    def __init__(self, rng: np.random.Generator, shape: ImageShape) -> None:
        self.rng, self.shape = rng, shape
        self.haematoxylin, self.eosin = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        self.nuclei, self.blood = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
        self.grain = self.noise(2.5)

    def noise(self, scale_px: float) -> np.ndarray:
        return smooth_noise(self.rng, self.shape, scale_px)

    def add_nuclei(self, cells: Scatter, radii_px: tuple[float, float], heading: np.ndarray | None = None) -> None:
        points, (size, stretch, turn, shade, _) = cells
        axes = np.stack([radii_px[0] * (0.85 + 0.3 * stretch), np.full(len(size), radii_px[1])], axis=1)
        angles = turn * np.pi if heading is None else heading + 0.8 * (turn - 0.5)
        draw_ellipses(self.nuclei, points, axes * (0.7 + 0.55 * size[:, None]), angles, 130 + 125 * shade)

    def add_blood(self, cells: Scatter) -> None:
        points, dice = cells
        draw_ellipses(self.blood, points, 1.4 + 1.2 * dice[:2].T, dice[2] * np.pi, 170 + 85 * dice[3])

    def add_stroma(self, where: np.ndarray) -> None:
        """Wavy bundles of collagen that follow a slow flow, with spindle cells between them."""
        rng = self.rng
        flow = self.noise(520) * 1.1 + self.noise(110) * 0.25
        position, (phase, bias, kind, *_) = scatter(rng, where, 4200)
        phase, bias = phase * 2 * np.pi, (bias - 0.5) * 0.4
        steps = []
        for step in range(14):
            x, y = position.astype(int).clip(0, np.array(self.shape[::-1]) - 1).T
            angle = flow[y, x] + bias + 0.55 * np.sin(step * 1.1 + phase + x / 40)
            position = position + 5 * np.stack([np.cos(angle), np.sin(angle)], axis=1)
            steps.append(position)
        fibres = np.stack(steps, axis=1).astype(np.int32)
        collagen = np.full(self.shape, 45, np.uint8)
        kinds = [(5, 130), (4, 175), (3, 95), (2, 10), (3, 215), (2, 150), (1, 20), (1, 240)]
        for index, (thickness, shade) in enumerate(kinds):
            cv2.polylines(collagen, list(fibres[(kind * len(kinds)).astype(int) == index]), False, shade, thickness)
        amount = blur(collagen, 0.8) * where * (1 / 255 + self.noise(240) * (0.16 / 255))
        self.eosin += amount * 0.92
        self.haematoxylin += amount * 0.05
        spindles = scatter(rng, where, 520)
        x, y = spindles[0].T
        self.add_nuclei(spindles, (6.0, 1.3), flow[y, x])
        self.add_nuclei(scatter(rng, where * ramp(self.noise(130), 1.1, 2.0), 7000), (2.2, 2.1))

    def add_glands(self, zone: np.ndarray) -> np.ndarray:
        """Nests of crowded epithelium, many with a lumen. Returns the room that they take."""
        distance = blur(mosaic(self.rng, self.shape, self.rng.uniform(115, 150), 12, 30), 6) * zone
        nests = ramp(distance + np.minimum(self.noise(170), 1.2) * 4, 8, 10)
        lumen = ramp(distance - self.noise(210).clip(-0.9, 3) * 13 + self.noise(14) * 2.2, 38, 40)
        cytoplasm = nests * (1 - lumen)
        amount = cytoplasm * (1 + self.grain * 0.13 + self.noise(9) * 0.16)
        self.eosin += amount * 0.44 + nests * lumen * ramp(self.noise(45) + self.grain * 0.3, 0.5, 1.6) * 0.2
        self.haematoxylin += amount * 0.16
        # Nuclei crowd at a gland's base, and point at its lumen.
        cells = scatter(self.rng, cytoplasm * (1 - 0.6 * ramp(distance, 18, 30)), 10500)
        x, y = cells[0].clip(2, np.array(self.shape[::-1]) - 3).T
        inward = np.arctan2(distance[y + 2, x] - distance[y - 2, x], distance[y, x + 2] - distance[y, x - 2])
        self.add_nuclei(cells, (4.0, 2.4), inward)
        return nests

    def add_fat(self, zone: np.ndarray) -> np.ndarray:
        """Empty cells with thin walls and the odd flattened nucleus. Returns the room that they take."""
        distance = mosaic(self.rng, self.shape, self.rng.uniform(68, 88), 3, 13)
        lobule = ramp(zone + distance * 0.012, 0.62, 0.66)
        walls = ramp(distance + self.noise(35) * 0.25, 2.6, 1.1) * lobule
        self.eosin += walls * (0.42 + self.grain * 0.08)
        self.haematoxylin += walls * 0.09
        self.add_nuclei(scatter(self.rng, walls, 1100), (3.2, 1.5))
        self.add_blood(scatter(self.rng, walls, 500))
        return lobule

    def add_alveoli(self, zone: np.ndarray) -> np.ndarray:
        """Air spaces between winding, broken septa that carry capillaries. Returns the room that they take."""
        distance = mosaic(self.rng, self.shape, self.rng.uniform(115, 145), 12, 16)
        lobule = ramp(zone + distance * 0.008, 0.62, 0.66)
        thickness = 4.4 + self.noise(11) * 1.1 + self.noise(200) * 0.8 - ramp(self.noise(55), 0.75, 1.1) * 8
        septa = ramp(thickness - distance, -0.8, 0.8) * lobule
        self.eosin += septa * (0.44 + self.grain * 0.1)
        self.haematoxylin += septa * 0.07
        self.add_nuclei(scatter(self.rng, septa, 5200), (2.9, 1.9))
        self.add_blood(scatter(self.rng, septa, 3200))
        return lobule

    def add_vessels(self, where: np.ndarray) -> np.ndarray:
        """Muscular rings around red cells. Returns the room that they take."""
        points, dice = scatter(self.rng, where > 0.9, 9)
        axes = ((14 + 24 * dice[0]) * (0.75 + 0.75 * dice[1:3])).T
        angles, full = dice[3] * np.pi, np.full(len(points), 255)
        outer, inner = np.zeros(self.shape, np.uint8), np.zeros(self.shape, np.uint8)
        draw_ellipses(outer, points, axes, angles, full)
        draw_ellipses(inner, points, axes * 0.62, angles, full)
        room, lumen = blur(outer, 1.5) / np.float32(255), blur(inner, 1) / np.float32(255)
        self.eosin += (room - lumen) * (0.7 + self.grain * 0.1)
        self.haematoxylin += (room - lumen) * 0.08
        self.add_nuclei(scatter(self.rng, room - lumen, 2600), (3.4, 1.4))
        self.add_blood(scatter(self.rng, lumen, 13000))
        return room

    def optical_density(self, presence: np.ndarray) -> np.ndarray:
        """Each slide has its own strength and hue of each stain, as batches and laboratories do."""
        nuclei = self.nuclei * (0.72 / 255 + self.grain * (0.11 / 255))
        amounts = [self.haematoxylin + nuclei, self.eosin * (1 - nuclei * 0.7), self.blood * np.float32(0.8 / 255)]
        stains = _STAINS * self.rng.uniform(0.82, 1.18, (3, 1)) * self.rng.uniform(0.93, 1.07, (3, 3))
        return cv2.transform(cv2.merge([np.maximum(amount, 0) * presence for amount in amounts]), stains.T)


def draw_section(rng: np.random.Generator, shape: ImageShape, organ: Organ) -> tuple[np.ndarray, np.ndarray]:
    """Optical density (rows, columns, 3), and the section's outline as a mask."""
    section = Section(rng, shape)
    outline, dense, loose = _layout(rng, shape, organ)
    presence = ramp(outline + section.noise(22) * 0.07, 0.48, 0.52)
    tissue = presence > 0
    room = section.add_glands(dense)
    if organ.fat or organ.alveoli:
        room += section.add_fat(loose) if organ.fat else section.add_alveoli(loose)
    stroma = np.clip(1 - room, 0, 1)
    stroma *= 1 - section.add_vessels(stroma * (1 - dense) * (1 - loose))
    section.add_stroma(stroma)
    if organ.frozen:
        # Ice leaves slit-like holes, and the thicker cut is softer and paler.
        slits = cv2.resize(smooth_noise(rng, (shape[0], shape[1] // 3), 9), shape[::-1])
        presence *= 0.85 * ramp(slits + section.noise(260) * 0.35, 1.15, 0.85)
    return blur(section.optical_density(presence), 0.95 if organ.frozen else 0.6), tissue


def _layout(rng: np.random.Generator, shape: ImageShape, organ: Organ) -> list[np.ndarray]:
    """Soft maps of the section, its dense tissue, and its fat or alveoli."""
    small = shape[0] // _LAYOUT_SCALE, shape[1] // _LAYOUT_SCALE

    def noise(scale_px: float) -> np.ndarray:
        return smooth_noise(rng, small, scale_px / _LAYOUT_SCALE)

    y, x = np.meshgrid(np.linspace(-1, 1, small[0]), np.linspace(-1, 1, small[1]), indexing="ij")
    outline = (np.abs(x) ** 3 + np.abs(y) ** 3) ** (1 / 3) + noise(1100) * 0.055 + noise(260) * 0.015 < 0.9
    outline &= depth(np.pad(np.ones(small), 1))[1:-1, 1:-1] > 5
    heading = rng.uniform(0, 2 * np.pi)
    field = 1.3 * (x * np.cos(heading) + y * np.sin(heading)) + noise(1000) * 0.55 + noise(260) * 0.13
    low, high = np.quantile(field[outline], [organ.fat + organ.alveoli, 1 - organ.dense])
    zones = (outline, outline & (field > high), field < low)
    return [cv2.resize(blur(zone.astype(np.float32), 4), shape[::-1]) for zone in zones]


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
