"""A tumour data set under a study: what is to be extracted from each slide, whether or not the slide is still there."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft, write_atomically
from cleanslide.errors import BadInput, Problems, some
from cleanslide.patches.classes import tumor_candidates
from cleanslide.patches.extraction import PATCHES, Extraction, content_of
from cleanslide.patches.lesions import read_lesions
from cleanslide.patches.macenko import CUSTOMARY, Stains, stains_of
from cleanslide.patches.roster import Member, has_splits, members_of
from cleanslide.patches.sampling import Counts, quotas
from cleanslide.slides.images import flatten, open_image
from cleanslide.slides.listing import Listing
from cleanslide.slides.slide import Slide
from cleanslide.tumor_protocol import VERSION, Patching
from cleanslide.userfiles import blaming, home_expanded

_ANY_SIZE_PX = 10**7


@dataclass(frozen=True)
class Catalogue:
    listing: Listing
    patching: Patching
    reference: Stains | None
    members: list[Member]
    outlined: Counts  # The tumour patches that each annotation has room for.
    quotas: Counts
    cache: Cache

    @classmethod
    def read(cls, listing: Listing, patching: Patching, base: Path, cache: Cache) -> "Catalogue":
        """Needs the annotations, and no slide."""
        members, problems, outlined = members_of(listing, patching), Problems(), {}
        for member in members:
            with problems.gather():
                outlined[member.name] = _room(member.annotation, listing, patching, cache) if member.annotation else {}
        with problems.gather():
            reference = _reference(patching, base)
        problems.raise_any()
        return cls(listing, patching, reference, members, outlined, quotas(members, outlined, patching), cache)

    def extraction(self, member: Member, content: str) -> Extraction:
        listing, outlines = self.listing, self.cache.content_digest([member.annotation]) if member.annotation else None
        identity = listing.recipes[member.row.slide] if listing.recipes else content
        how = listing.card, self.patching, self.reference, self.quotas[member.name]
        return Extraction(member, content, outlines, identity, *how)

    def _receipt(self, member: Member) -> Path:
        return self.cache.entry(PATCHES, "receipt", str(self.listing.home.resolve()), member.name).path

    def remember(self, extraction: Extraction) -> None:
        """So that a slide that can be downloaded again may be deleted."""
        if self.listing.card.downloads:
            write_atomically(self._receipt(extraction.member), extraction.content.encode(), flush=False)

    def without_its_slide(self, member: Member) -> Extraction | None:
        """If its patches were extracted before it was deleted."""
        receipt = self._receipt(member)
        found = self.extraction(member, receipt.read_text()) if receipt.is_file() else None
        return found if found and found.entry(self.cache).done else None

    def extractions(self) -> tuple[list[Extraction], list[Member]]:
        """And the members that have neither a slide nor its patches."""

        def one(member: Member) -> Extraction | None:
            if not member.row.slide.is_file():
                return self.without_its_slide(member)
            self.remember(found := self.extraction(member, content_of(member.row.slide, self.cache)))
            return found

        problems, found, lacking = Problems(), list[Extraction](), []
        with ThreadPoolExecutor(4) as threads:  # Hashing lets go of the interpreter.
            for member, future in [(member, threads.submit(one, member)) for member in self.members]:
                with problems.gather():
                    extraction = future.result()
                    found += [extraction] if extraction else []
                    lacking += [] if extraction else [member]
        seen: dict[str, Member] = {}
        for each in found:
            if (twin := seen.setdefault(each.content, each.member)) is not each.member:
                problems.add(f"{each.member.row.place}: {each.member.name} is a copy of {twin.name}. List it once.")
        problems.raise_any()
        return found, lacking

    def dataset_digest(self, extractions: list[Extraction]) -> str:
        slides = [
            (
                e.member.name,
                e.member.case,
                e.identity,
                None if self.listing.recipes else e.outlines,
                e.member.exhaustive,
            )
            for e in extractions
        ]
        return digest(slides, self.listing.card.reading(exclude_defaults=True))

    def terms(self, experiment: int) -> dict[str, Any]:
        """All that two results must share to be comparable, beside the data."""
        return self.patching.describe() | {
            "experiment": experiment,
            "reference": self.reference and {key: np.array(x).tolist() for key, x in asdict(self.reference).items()},
            "splits": {member.name: member.split for member in self.members},
        }

    def notes(self) -> Iterator[str]:
        if unlabelled := [row.slide.name for row in self.listing.rows if not row.labelled]:
            yield f"Not labelled, so left out: {some(unlabelled)}."
        if not has_splits(self.listing):
            yield "The slide list has no column 'split', so the test slides were drawn at random, by case."
        if unused := [name for name in ("fold", "tissue") if any(getattr(row, name) for row in self.listing.rows)]:
            yield f"The tumour track passes over the column {' and '.join(unused)}."
        if partial := [each.name for each in self.members if each.annotation and not each.exhaustive]:
            yield f"Not all their tumour is outlined, so they give no normal patches: {some(partial)}."


def _room(annotation: Path, listing: Listing, patching: Patching, cache: Cache) -> dict[int, int]:
    def count(draft: Draft) -> None:
        size = _ANY_SIZE_PX, _ANY_SIZE_PX
        lesions = read_lesions(annotation, Slide(Path("any slide"), None, (size,), (1.0,), 1, 0, size), listing.card)
        draft.facts["room"] = [
            (kind, len(found)) for kind, found in tumor_candidates(lesions, patching.size_px).items()
        ]

    with blaming(annotation):
        inputs = VERSION, cache.content_digest([annotation]), listing.card.reading()
    return dict(cache.entry(PATCHES, *inputs, patching.size_px).ensure(count).facts["room"])


def _reference(patching: Patching, base: Path) -> Stains | None:
    if not (patching.normalise and patching.reference):
        return CUSTOMARY if patching.normalise else None
    with blaming(path := base / home_expanded(patching.reference)), open_image(path, "an image") as image:
        found = stains_of(np.asarray(flatten(image, "white")))
    if not found:
        raise BadInput(f"{path}: is blank or has one colour, so it cannot be the reference for two stains.")
    return found
