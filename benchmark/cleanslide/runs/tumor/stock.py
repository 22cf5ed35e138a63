"""A tumour data set with its patches extracted and sampled."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput, Problems, some
from cleanslide.metrics.envelope import DatasetRecord, ProtocolRecord
from cleanslide.patches.catalogue import Catalogue
from cleanslide.patches.extraction import Extraction
from cleanslide.patches.roster import Member
from cleanslide.patches.sampling import allotted
from cleanslide.patches.store import Lot
from cleanslide.runs.disk import check_disk
from cleanslide.runs.options import Workshop
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.preparing import generated
from cleanslide.runs.tumor.tasks import Extract
from cleanslide.slides.listing import Listing
from cleanslide.tumor_protocol import CLASSES, EXPERIMENTS, NORMAL, SPLITS, Split
from cleanslide.verdicts.tumor_study import TumorStudy

_MPP_SPREAD = 1.2


@dataclass(frozen=True)
class Stock:
    catalogue: Catalogue
    extractions: list[Extraction]

    @cached_property
    def _facts(self) -> dict[str, dict]:
        return {each.member.name: each.entry(self.catalogue.cache).facts for each in self.extractions}

    @cached_property
    def _lots(self) -> list[tuple[Member, Lot]]:
        catalogue, stored = self.catalogue, {name: dict(facts["counts"]) for name, facts in self._facts.items()}
        counts, size_px = allotted(catalogue.members, stored, catalogue.patching), catalogue.patching.size_px
        return [
            (each.member, Lot(each.member.name, each.identity, kind, count, size_px, each.entry(catalogue.cache)))
            for each in self.extractions
            for kind, count in sorted(counts[each.member.name].items())
            if count
        ]

    def lots(self, split: Split, experiment: int) -> tuple[Lot, ...]:
        kinds = NORMAL, *EXPERIMENTS[experiment]
        return tuple(lot for member, lot in self._lots if member.split == split and lot.kind in kinds)

    def check(self, experiments: Sequence[int]) -> None:
        problems = Problems()
        for split in SPLITS:
            for kinds in ((NORMAL,), *(EXPERIMENTS[number] for number in experiments)):
                if not any(member.split == split and lot.kind in kinds for member, lot in self._lots):
                    problems.add(
                        f"{self.catalogue.listing.path}: no {split} slide gives a patch of "
                        f"{' or '.join(CLASSES[kind] for kind in kinds)}. Add slides, or leave out that experiment. "
                        + " ".join(self._bare())
                    )
        problems.raise_any()

    @cached_property
    def dataset_record(self) -> DatasetRecord:
        listing, found = self.catalogue.listing, self.catalogue.dataset_digest(self.extractions)
        origin = "synthetic" if listing.recipes else listing.card.origin
        return DatasetRecord(name=listing.name, digest=found, origin=origin, drawn_from=listing.card.drawn_from)

    def protocol_record(self, experiment: int) -> ProtocolRecord:
        terms = self.catalogue.terms(experiment)
        return ProtocolRecord(digest=digest(terms), **terms)

    def _bare(self) -> Iterator[str]:
        if bare := [name for name, facts in self._facts.items() if not any(count for _, count in facts["counts"])]:
            yield f"No patch, since no dark tissue lies clear of the slide's border: {some(bare)}."

    def _shortfalls(self) -> Iterator[str]:
        catalogue, lost, short = self.catalogue, [], []
        for name, room in catalogue.outlined.items():
            stored = dict(self._facts[name]["counts"])
            wanted = sum(min(count, catalogue.quotas[name][kind]) for kind, count in room.items())
            lost += [name] if sum(stored[kind] for kind in room) < wanted / 2 else []
        if lost:
            yield f"Much of their tumour lies outside the tissue that was found, and gives no patch: {some(lost)}."
        for split, kind in product(SPLITS, range(len(CLASSES))):
            count = sum(lot.count for member, lot in self._lots if (member.split, lot.kind) == (split, kind))
            target = catalogue.patching.target(split)
            short += [f"{split} {CLASSES[kind]} {count} of {target}"] if count < target else []
        if short:
            yield f"Fewer patches than the target: {', '.join(short)}."

    @cached_property
    def notes(self) -> list[str]:
        return [*self._notes()]

    def _notes(self) -> Iterator[str]:
        yield from self.catalogue.notes()
        yield from self._bare()
        yield from self._shortfalls()
        stated = {
            each.member.name: each.member.row.mpp or self._facts[each.member.name]["mpp"] for each in self.extractions
        }
        if (sizes := [*filter(None, stated.values())]) and max(sizes) > _MPP_SPREAD * min(sizes):
            yield f"Pixels are from {min(sizes):.3g} to {max(sizes):.3g} µm, so scale alone may tell slides apart."
        if blank := sum(facts["blank"] for facts in self._facts.values()):
            yield f"Extracted patches that are too blank to normalise, and so as scanned: {blank}."
        for name, facts in self._facts.items():
            yield from (f"{name}: {remark}." for remark in facts["remarks"] if not remark.startswith("exclusions"))


def read_catalogue(listing: Listing, study: TumorStudy, shop: Workshop) -> Catalogue:
    if absent := listing.absent_annotations():
        raise _not_there(absent, listing, study)
    return Catalogue.read(listing, study.design.patches, study.folder, shop.store)


def extraction_plan(listing: Listing, study: TumorStudy, shop: Workshop) -> tuple[Plan, Stock]:
    catalogue, plan = read_catalogue(generated(listing, shop, Problems()), study, shop), Plan()
    extractions, lacking = catalogue.extractions()
    if lacking:
        raise _not_there([member.row.slide for member in lacking], listing, study)
    for each in extractions:
        plan.add(Extract(each.entry(shop.store), each), goal=each.member.name)
    return plan, Stock(catalogue, extractions)


def open_stock(listing: Listing, study: TumorStudy, shop: Workshop) -> Stock:
    plan, stock = extraction_plan(listing, study, shop)
    check_disk(plan, shop)
    complete(shop.executor, plan)
    return stock


def _not_there(paths: Sequence[Path], listing: Listing, study: TumorStudy) -> BadInput:
    if not listing.card.downloads:
        return BadInput(*(f"{listing.path}: the file {path} is not there." for path in paths))
    small = f" On a small disk, add --extract {shlex.quote(str(study.file))}." if study.file else ""
    return BadInput(f"{listing.name}: lacks {some([path.name for path in paths], 3)}. {listing.fetch_hint}{small}")
