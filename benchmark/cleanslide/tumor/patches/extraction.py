"""Extracts a slide's patches and a preview for its overlay, after which the slide can be deleted."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cleanslide.cache.store import ArrayRecord, Cache, Draft, Entry, HashedFiles
from cleanslide.data.datasets.card import Card
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Box, Slide, describe_slide
from cleanslide.data.tissue import BRIGHTNESS_PX, brightness_mask, fitted_size
from cleanslide.errors import TaskFailed
from cleanslide.execution.plan import EntryTask, FeatureSizes, TaskContext
from cleanslide.runtime.batches import permutation
from cleanslide.tumor.patches.classes import Candidates, Lesions, candidates, read_lesions
from cleanslide.tumor.patches.macenko import Stains, normalised
from cleanslide.tumor.patches.sampling import TumorSlide
from cleanslide.tumor.protocol import BESIDE, BOUNDARY, NORMAL, PURE, Patching

_CLOSE_UP_PATCHES = 12
_SAMPLE_PX = 128
PATCHES = "extracted"
_ANY_MPP = 0.25  # Patches are cut at level 0 whatever its pixel size, so none is asked for.
_SHOWN_A_CLASS = 2


@dataclass(frozen=True)
class Preview(ArrayRecord):
    FILE = "sketch.npz"

    thumbnail: np.ndarray
    tissue: np.ndarray
    tumor: np.ndarray
    close_up: np.ndarray
    close_up_box: np.ndarray  # Left, top, right and bottom, in the thumbnail.
    close_up_tumor: np.ndarray
    centres: np.ndarray  # Rows of class, x and y, in the close-up.
    kinds: np.ndarray  # The class of each sample patch.
    samples: np.ndarray  # Each sample patch, before and after normalisation.


def make_preview(
    pixels: Pixels,
    thumbnail: np.ndarray,
    tissue: np.ndarray,
    tumor: BaseGeometry,
    found: Candidates,
    chosen: Candidates,
    samples: Sequence[tuple[int, np.ndarray, np.ndarray]],
    size_px: int,
) -> Preview:
    whole = pixels.slide.scanned
    start, size = np.array(whole[:2]), np.array(whole[2:])
    firsts = (chosen[kind][0] for kind in (BOUNDARY, PURE, BESIDE, NORMAL) if len(chosen.get(kind, ())))
    side = min(_CLOSE_UP_PATCHES * size_px, *whole[2:])
    corner = np.clip(next(firsts, start + size // 2) + (size_px - side) // 2, start, start + size - side)
    near: Box = int(corner[0]), int(corner[1]), side, side
    centres = [
        np.insert((corners + size_px // 2 - corner) * BRIGHTNESS_PX // side, 0, kind, axis=1)
        for kind, corners in found.items()
    ]
    dots = np.concatenate([np.empty((0, 3), int), *centres])
    small = [[cv2.resize(patch, (_SAMPLE_PX,) * 2, interpolation=cv2.INTER_AREA) for patch in p] for _, *p in samples]
    return Preview(
        thumbnail,
        tissue,
        _filled(tumor, whole, tissue.shape),
        pixels.overview((BRIGHTNESS_PX, BRIGHTNESS_PX), near),
        ((np.array([corner, corner + side]) - start) * tissue.shape[::-1] // size).ravel(),
        _filled(tumor, near, (BRIGHTNESS_PX, BRIGHTNESS_PX)),
        dots[((dots[:, 1:] >= 0) & (dots[:, 1:] < BRIGHTNESS_PX)).all(axis=1)],
        np.array([kind for kind, *_ in samples], int),
        np.array(small, np.uint8),
    )


def _filled(area: BaseGeometry, frame: Box, shape: tuple[int, ...]) -> np.ndarray:
    mask, scale = np.zeros(shape, np.uint8), np.divide(shape[::-1], frame[2:])
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(area)))
    cv2.fillPoly(mask, [((shapely.get_coordinates(ring) - frame[:2]) * scale).astype(np.int32) for ring in rings], 1)
    return mask


def header_of(path: Path) -> Slide:
    return describe_slide(path, _ANY_MPP, "exact")


def content_of(path: Path, cache: Cache) -> str:
    return Pixels.of(header_of(path), cache).source.digest


def pixels_file(folder: Path, kind: int) -> Path:
    return folder / f"{kind}.raw"


@dataclass(frozen=True)
class Extract(EntryTask):
    stage = "Extracting patches"
    extraction: "Extraction"

    def make(self, draft: Draft, context: TaskContext) -> None:
        self.extraction.make(self.extraction.slide.row.slide, draft, context.cache)

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        return self.extraction.patching.patch_bytes * sum(self.extraction.quotas.values())


@dataclass(frozen=True)
class Extraction:
    slide: TumorSlide
    content: str  # The digest of the slide's files.
    outlines: HashedFiles | None
    identity: str  # Unlike a generated slide's content, this is the same on every machine.
    card: Card
    patching: Patching
    reference: Stains | None
    quotas: Mapping[int, int]

    def entry(self, cache: Cache) -> Entry:
        # Users delete their slides and keep these entries, so this key must never change without need.
        how = self.patching.size_px, self.patching.seed, self.reference and asdict(self.reference)
        inputs = self.content, self.outlines and self.outlines.digest, self.card.annotation_settings()
        return cache.entry(PATCHES, *inputs, how, sorted(self.quotas.items()))

    def make(self, path: Path, draft: Draft, cache: Cache) -> None:
        """`path` is where the slide's file is at the moment."""
        slide, size_px, lesions = header_of(path), self.patching.size_px, Lesions()
        if (pixels := Pixels.of(slide, cache)).source.digest != self.content:
            raise TaskFailed(f"{path}: changed after the run began. Run the command again.")
        if self.outlines:
            with self.outlines.reading():
                lesions = read_lesions(self.outlines.files[0], slide, self.card)
        thumbnail = pixels.overview(fitted_size(slide, BRIGHTNESS_PX), slide.bounds)
        tissue = brightness_mask(thumbnail)
        found = candidates(lesions, tissue, slide.scanned, size_px)
        found = {kind: corners for kind, corners in found.items() if kind in self.quotas}
        chosen = {
            kind: corners[permutation(len(corners), self.patching.seed, self.identity, kind)[: self.quotas[kind]]]
            for kind, corners in found.items()
        }
        shown, blank = [], 0
        for kind, corners in chosen.items():
            np.save(draft.path / f"{kind}.corners.npy", corners)
            with pixels_file(draft.path, kind).open("wb") as file:
                # Patches are read in the slide's order, since neighbours share tiles, but stored in the draw's order.
                for row in np.lexsort(corners.T).tolist():
                    patch = pixels.as_scanned(tuple(corners[row].tolist()), size_px)
                    stored = normalised(patch, self.reference) if self.reference else patch
                    blank += stored is None
                    stored = patch if stored is None else stored
                    file.seek(row * patch.nbytes)
                    file.write(stored.tobytes())
                    shown += [(kind, patch, stored)] if row < _SHOWN_A_CLASS else []
        make_preview(pixels, thumbnail, tissue, lesions.tumor, found, chosen, shown, size_px).save(draft.path)
        draft.facts.update(
            counts=[(kind, len(corners)) for kind, corners in chosen.items()],
            blank=blank,
            mpp=slide.stated_mpp,
            remarks=lesions.remarks,
        )
