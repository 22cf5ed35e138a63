"""A tumour data set whose patches have been extracted and sampled."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.data.datasets.listing import Listing
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import Plan
from cleanslide.execution.slides import generated
from cleanslide.results.base import DatasetRecord, ProtocolRecord
from cleanslide.tumor.patches.extraction import Extract, Extraction
from cleanslide.tumor.patches.extraction_plan import ExtractionPlan
from cleanslide.tumor.patches.sampling import allotted
from cleanslide.tumor.patches.serving import PatchSet
from cleanslide.tumor.patches.splits import TumorSlide
from cleanslide.tumor.protocol import CLASSES, EXPERIMENTS, NORMAL, SPLITS, Split
from cleanslide.tumor.study import TumorStudy

_MPP_SPREAD = 1.2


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
            yield f"Much of these slides' tumour lies outside the tissue found, and gives no patch: {shorten_list(lost)}."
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
            yield f"{blank} extracted patches are too blank to normalise, and are kept as scanned."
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
