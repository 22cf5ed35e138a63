"""A tumour data set: what to extract from each slide, and the patches that each experiment then gets."""

import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.splits import check_copies
from cleanslide.data.slides.slide import Slide, flatten, open_image
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import Plan
from cleanslide.execution.slides import generated
from cleanslide.outputs import write_atomically
from cleanslide.results.base import DatasetRecord, ProtocolRecord
from cleanslide.tumor.patches.classes import read_lesions, tumor_candidates
from cleanslide.tumor.patches.extraction import PATCHES, Extract, Extraction, content_of
from cleanslide.tumor.patches.macenko import CUSTOMARY, Stains, stains_of
from cleanslide.tumor.patches.sampling import PatchCounts, TumorSlide, allotted, has_splits, quotas, split_slides
from cleanslide.tumor.patches.serving import PatchSet
from cleanslide.tumor.protocol import CLASSES, EXPERIMENTS, NORMAL, SPLITS, Patching, Split
from cleanslide.tumor.study import TumorStudy
from cleanslide.userfiles import as_bad_input, expand_home

_ANY_SIZE_PX = 10**7
_MPP_SPREAD = 1.2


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
            yield f"These slides may have unmarked tumour, so they give no normal patches: {shorten_list(partial)}."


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


@dataclass(frozen=True)
class PatchDataset:
    plan: ExtractionPlan
    extractions: list[Extraction]

    @cached_property
    def _facts(self) -> dict[str, dict]:
        return {each.slide.name: each.entry(self.plan.cache).facts for each in self.extractions}

    @cached_property
    def _sets(self) -> list[tuple[TumorSlide, PatchSet]]:
        plan, stored = self.plan, {name: dict(facts["counts"]) for name, facts in self._facts.items()}
        counts, size_px = allotted(plan.slides, stored, plan.patching), plan.patching.size_px
        return [
            (each.slide, PatchSet(each.slide.name, each.identity, kind, count, size_px, each.entry(plan.cache)))
            for each in self.extractions
            for kind, count in sorted(counts[each.slide.name].items())
            if count
        ]

    def sets(self, split: Split, experiment: int) -> tuple[PatchSet, ...]:
        kinds = NORMAL, *EXPERIMENTS[experiment]
        return tuple(patch_set for slide, patch_set in self._sets if slide.split == split and patch_set.kind in kinds)

    def check(self, experiments: Sequence[int]) -> None:
        problems = Problems()
        for split in SPLITS:
            for kinds in ((NORMAL,), *(EXPERIMENTS[number] for number in experiments)):
                if not any(slide.split == split and patch_set.kind in kinds for slide, patch_set in self._sets):
                    problems.add(
                        f"{self.plan.listing.path}: no {split} slide gives a patch of "
                        f"{' or '.join(CLASSES[kind] for kind in kinds)}. Add slides, or leave out that experiment. "
                        + " ".join(self._bare())
                    )
        problems.raise_any()

    @cached_property
    def dataset_record(self) -> DatasetRecord:
        listing, found = self.plan.listing, self.plan.dataset_digest(self.extractions)
        origin = "synthetic" if listing.recipes else listing.card.origin
        return DatasetRecord(name=listing.name, digest=found, origin=origin, drawn_from=listing.card.drawn_from)

    def protocol_record(self, experiment: int) -> ProtocolRecord:
        described = self.plan.describe(experiment)
        return ProtocolRecord(digest=digest(described), **described)

    def _bare(self) -> Iterator[str]:
        if bare := [name for name, facts in self._facts.items() if not any(count for _, count in facts["counts"])]:
            yield f"These slides give no patch, since all their dark tissue touches the border: {shorten_list(bare)}."

    def _shortfalls(self) -> Iterator[str]:
        plan, lost, short = self.plan, [], []
        for name, room in plan.outlined.items():
            stored = dict(self._facts[name]["counts"])
            wanted = sum(min(count, plan.quotas[name][kind]) for kind, count in room.items())
            lost += [name] if sum(stored[kind] for kind in room) < wanted / 2 else []
        if lost:
            yield f"Much of these slides' tumour is outside the tissue, and gives no patch: {shorten_list(lost)}."
        for split, kind in product(SPLITS, range(len(CLASSES))):
            count = sum(
                patch_set.count for slide, patch_set in self._sets if (slide.split, patch_set.kind) == (split, kind)
            )
            target = plan.patching.target(split)
            short += [f"{split} {CLASSES[kind]} {count} of {target}"] if count < target else []
        if short:
            yield f"There are fewer patches than the target: {', '.join(short)}."

    @cached_property
    def notes(self) -> list[str]:
        return [*self._notes()]

    def _notes(self) -> Iterator[str]:
        yield from self.plan.notes()
        yield from self._bare()
        yield from self._shortfalls()
        stated = {
            each.slide.name: each.slide.row.mpp or self._facts[each.slide.name]["mpp"] for each in self.extractions
        }
        if (sizes := [*filter(None, stated.values())]) and max(sizes) > _MPP_SPREAD * min(sizes):
            yield f"Pixels are from {min(sizes):.3g} to {max(sizes):.3g} µm, so scale alone may tell slides apart."
        if blank := sum(facts["blank"] for facts in self._facts.values()):
            yield f"Patches that are too blank to normalise are kept as scanned. They number {blank}."
        for name, facts in self._facts.items():
            yield from (f"{name}: {remark}." for remark in facts["remarks"] if not remark.startswith("exclusions"))


def _not_there(paths: Sequence[Path], listing: Listing, study: TumorStudy) -> BadInput:
    if not listing.card.downloads:
        return BadInput(*(f"{listing.path}: the file {path} is not there." for path in paths))
    small = f" On a small disk, add --extract {shlex.quote(str(study.file))}." if study.file else ""
    return BadInput(
        f"{listing.name}: lacks {shorten_list([path.name for path in paths], 3)}. {listing.fetch_hint}{small}"
    )


def open_patches(listing: Listing, study: TumorStudy, context: RunContext) -> tuple[Plan, PatchDataset]:
    """Returns the data set, and the plan that must be run before its patches can be used."""
    listing = generated(listing, context, Problems())
    if absent := listing.absent_annotations():
        raise _not_there(absent, listing, study)
    plan = ExtractionPlan.read(listing, study.patches, study.folder, context.store)
    extractions, lacking = plan.extractions()
    if lacking:
        raise _not_there([slide.row.slide for slide in lacking], listing, study)
    tasks = {each.slide.name: Extract(each.entry(context.store), each) for each in extractions}
    return Plan.of(tasks), PatchDataset(plan, extractions)
