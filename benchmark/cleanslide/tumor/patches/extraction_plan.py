"""Works out what to extract from each slide of a tumour data set, whether or not the slide is on the disk."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.splits import check_copies
from cleanslide.data.slides.images import flatten, open_image
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.outputs import write_atomically
from cleanslide.tumor.patches.classes import read_lesions, tumor_candidates
from cleanslide.tumor.patches.extraction import PATCHES, Extraction, content_of
from cleanslide.tumor.patches.macenko import CUSTOMARY, Stains, stains_of
from cleanslide.tumor.patches.sampling import PatchCounts, quotas
from cleanslide.tumor.patches.splits import TumorSlide, has_splits, split_slides
from cleanslide.tumor.protocol import Patching
from cleanslide.userfiles import as_bad_input, expand_home

_ANY_SIZE_PX = 10**7


@dataclass(frozen=True)
class ExtractionPlan:
    listing: Listing
    patching: Patching
    reference: Stains | None
    slides: list[TumorSlide]
    outlined: PatchCounts  # The tumour patches that each annotation has room for.
    quotas: PatchCounts
    cache: Cache

    @classmethod
    def read(cls, listing: Listing, patching: Patching, base: Path, cache: Cache) -> "ExtractionPlan":
        """This needs the annotations, but no slide."""
        slides, problems, outlined = split_slides(listing, patching), Problems(), {}
        for slide in slides:
            with problems.gather():
                outlined[slide.name] = _room(slide.annotation, listing, patching, cache) if slide.annotation else {}
        with problems.gather():
            reference = _reference(patching, base)
        problems.raise_any()
        return cls(listing, patching, reference, slides, outlined, quotas(slides, outlined, patching), cache)

    def extraction(self, slide: TumorSlide, content: str) -> Extraction:
        listing, outlines = self.listing, self.cache.hashed(slide.annotation) if slide.annotation else None
        identity = listing.recipes[slide.row.slide] if listing.recipes else content
        how = listing.card, self.patching, self.reference, self.quotas[slide.name]
        return Extraction(slide, content, outlines, identity, *how)

    def _receipt(self, slide: TumorSlide) -> Path:
        return self.cache.place(PATCHES, "receipt", str(self.listing.home.resolve()), slide.name)

    def remember(self, extraction: Extraction) -> None:
        """Notes a slide's digest, so that its patches can be found after a downloaded slide has been deleted."""
        if self.listing.card.downloads:
            write_atomically(self._receipt(extraction.slide), extraction.content.encode())

    def without_its_slide(self, slide: TumorSlide) -> Extraction | None:
        """Returns the extraction of a slide whose patches were taken before it was deleted."""
        receipt = self._receipt(slide)
        found = self.extraction(slide, receipt.read_text(errors="replace")) if receipt.is_file() else None
        return found if found and found.entry(self.cache).done else None

    def extractions(self) -> tuple[list[Extraction], list[TumorSlide]]:
        """Returns each slide's extraction, and the slides that have neither a file nor patches."""

        def one(slide: TumorSlide) -> Extraction | None:
            if not slide.row.slide.is_file():
                return self.without_its_slide(slide)
            self.remember(found := self.extraction(slide, content_of(slide.row.slide, self.cache)))
            return found

        problems, outcomes = Problems(), []
        with ThreadPoolExecutor(4) as threads:  # Hashing releases the interpreter's lock.
            for slide, future in [(slide, threads.submit(one, slide)) for slide in self.slides]:
                with problems.gather():
                    outcomes.append((slide, future.result()))
        check_copies([(slide.row, found.content) for slide, found in outcomes if found], problems)
        problems.raise_any()
        return [found for _, found in outcomes if found], [slide for slide, found in outcomes if not found]

    def dataset_digest(self, extractions: list[Extraction]) -> str:
        slides = []
        for each in extractions:
            outlines = each.outlines.digest if each.outlines and not self.listing.recipes else None
            slides.append((each.slide.name, each.slide.case, each.identity, outlines, each.slide.exhaustive))
        return digest(slides, self.listing.card.annotation_settings(exclude_defaults=True))

    def describe(self, experiment: int) -> dict[str, Any]:
        """Returns all that two results on one data set must share to be comparable."""
        return self.patching.describe() | {
            "experiment": experiment,
            "reference": self.reference and {key: np.array(x).tolist() for key, x in asdict(self.reference).items()},
            "splits": {slide.name: slide.split for slide in self.slides},
        }

    def notes(self) -> Iterator[str]:
        if unlabelled := [row.slide.name for row in self.listing.rows if not row.labelled]:
            yield f"These slides are not labelled, and were left out: {shorten_list(unlabelled)}."
        if not has_splits(self.listing):
            yield "The slide list has no column 'split', so the test slides were drawn at random, by case."
        if unused := [name for name in ("fold", "tissue") if any(getattr(row, name) for row in self.listing.rows)]:
            yield f"The tumour track ignores the column {' and '.join(unused)}."
        if partial := [each.name for each in self.slides if each.annotation and not each.exhaustive]:
            yield f"These slides may have tumour that is not outlined, so they give no normal patches: {shorten_list(partial)}."


def _room(annotation: Path, listing: Listing, patching: Patching, cache: Cache) -> dict[int, int]:
    source, size = cache.hashed(annotation), (_ANY_SIZE_PX, _ANY_SIZE_PX)

    def count(draft: Draft) -> None:
        with source.reading():
            lesions = read_lesions(
                annotation, Slide(Path("any slide"), None, (size,), (1.0,), 1, 0, size), listing.card
            )
        draft.facts["room"] = [
            (kind, len(found)) for kind, found in tumor_candidates(lesions, patching.size_px).items()
        ]

    entry = cache.entry(PATCHES, source.digest, listing.card.annotation_settings(), patching.size_px)
    return dict(entry.ensure(count).facts["room"])


def _reference(patching: Patching, base: Path) -> Stains | None:
    if not (patching.normalise and patching.reference):
        return CUSTOMARY if patching.normalise else None
    with as_bad_input(path := base / expand_home(patching.reference)), open_image(path, "an image") as image:
        found = stains_of(np.asarray(flatten(image, "white")))
    if not found:
        raise BadInput(f"{path}: is blank or has one colour, so it cannot be the reference for two stains.")
    return found
