"""Takes a slide's patches, and all that pictures of it need, after which the slide can go."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.detection.order import permutation
from cleanslide.patches.classes import candidates
from cleanslide.patches.lesions import Lesions, read_lesions
from cleanslide.patches.macenko import Stains, normalised
from cleanslide.patches.roster import Member
from cleanslide.patches.sketch import sketch_of
from cleanslide.patches.store import pixels_file
from cleanslide.slides.card import Card
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import Slide, describe_slide
from cleanslide.tissue.brightness import SIDE_PX, brightness_mask
from cleanslide.tissue.survey import fitted_size
from cleanslide.tumor_protocol import VERSION, Patching
from cleanslide.userfiles import blaming

PATCHES = "extracted"
_ANY_MPP = 0.25  # Patches are cut at level 0 whatever its pixel size, so none is asked for.
_SHOWN_A_CLASS = 2


def header_of(path: Path) -> Slide:
    return describe_slide(path, _ANY_MPP, "exact")


def content_of(path: Path, cache: Cache) -> str:
    with blaming(path):
        return cache.content_digest(header_of(path).files())


@dataclass(frozen=True)
class Extraction:
    member: Member
    content: str  # The digest of the slide's files,
    outlines: str | None  # and of its annotation.
    identity: str  # The same on every machine, as a generated slide's content is not.
    card: Card
    patching: Patching
    reference: Stains | None
    quotas: Mapping[int, int]

    def entry(self, cache: Cache) -> Entry:
        reading = self.card.reading()
        how = self.patching.size_px, self.patching.seed, self.reference and asdict(self.reference)
        return cache.entry(PATCHES, VERSION, self.content, self.outlines, reading, how, sorted(self.quotas.items()))

    @property
    def most_bytes(self) -> int:
        return self.patching.patch_bytes * sum(self.quotas.values())

    def make(self, path: Path, draft: Draft, cache: Cache) -> None:
        """`path` is where the slide lies just now."""
        slide, size_px, annotation = header_of(path), self.patching.size_px, self.member.annotation
        pixels = Pixels.of(slide, self.content, cache)
        lesions = read_lesions(annotation, slide, self.card) if annotation else Lesions()
        thumbnail = pixels.overview(fitted_size(slide, SIDE_PX), slide.bounds)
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
                # Read across the slide, since neighbours share its tiles, but stored in the order of the draw.
                for row in np.lexsort(corners.T).tolist():
                    patch = pixels.as_scanned(tuple(corners[row].tolist()), size_px)
                    stored = normalised(patch, self.reference) if self.reference else patch
                    blank += stored is None
                    stored = patch if stored is None else stored
                    file.seek(row * patch.nbytes)
                    file.write(stored.tobytes())
                    shown += [(kind, patch, stored)] if row < _SHOWN_A_CLASS else []
        sketch_of(pixels, thumbnail, tissue, lesions.tumor, found, chosen, shown, size_px).save(draft.path)
        draft.facts.update(
            counts=[(kind, len(corners)) for kind, corners in chosen.items()],
            blank=blank,
            mpp=slide.stated_mpp,
            remarks=lesions.remarks,
        )
