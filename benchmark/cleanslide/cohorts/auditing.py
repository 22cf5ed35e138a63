"""Compares the pools that the tissue methods would give, with no labels and no training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.boards.drawing import ORANGE, Canvas, jpeg
from cleanslide.boards.pages import write_page
from cleanslide.cohorts.comparison import MethodAudit, Patch, audit_method, findings, left_out, patches_of
from cleanslide.cohorts.contact_sheets import MAX_PATCHES, write_contact_sheets
from cleanslide.detection.order import shuffled
from cleanslide.errors import BadInput, Problems
from cleanslide.pools.boxes import tiles_of
from cleanslide.pools.ink_list import read_ink_list
from cleanslide.pools.layout import Layout
from cleanslide.pools.looks import looks_in
from cleanslide.protocol import PAPER_POOLS, PLAIN_POOLS, POOL_STRIDE_PX, Level, Protocol, TissueMethod
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.disk import check_disk
from cleanslide.runs.options import checked_options, workshop
from cleanslide.runs.output import prove_writable
from cleanslide.runs.plan import complete
from cleanslide.runs.preparing import layout_plan, open_one
from cleanslide.slides.listing import read_listing
from cleanslide.tissue.survey import Survey
from cleanslide.userfiles import blaming

_SAMPLES = 12
_MAP_PX = 360


@dataclass(frozen=True)
class Audit:
    name: str
    methods: list[MethodAudit]
    findings: list[str]
    notes: list[str]
    page: Path
    ink_page: Path


def audit(
    dataset: str | Path,
    *,
    out: str | Path = "cleanslide-audit",
    pool: str | None = None,
    ink: str | Path | None = None,
    level: Level = "exact",
    **options: Any,
) -> Audit:
    """The contact sheets show `pool` or, by default, every method's patches. They start from the list `ink`."""
    rules, problems, folder = PLAIN_POOLS | PAPER_POOLS, Problems(), Path(out)
    if pool is not None and pool not in rules:
        raise BadInput(f"--pool {pool}: unknown. The pools are {', '.join(rules)}.")
    with blaming("options"):
        protocol = Protocol(level=level)
    prove_writable(folder)
    with workshop(checked_options(options)) as shop:
        listing = read_listing(dataset, Path(), shop.store, problems)
        cohort = open_one(listing.all_labelled(), protocol, shop, problems)
        methods = _methods(cohort)
        if pool and rules[pool].tissue not in methods:
            raise BadInput(f"{listing.path}: lacks the masks that the pool '{pool}' is made from.")
        ink_file = Path(ink) if ink else listing.ink_list
        listed = read_ink_list(ink_file, cohort.listing, cohort.dataset) if ink_file else None
        check_disk(plan := layout_plan([cohort], with_pools=True), shop)
        complete(shop.executor, plan)

        patches = [patch for layout in cohort.layouts.values() for patch in patches_of(layout, methods)]
        sheets = [patch for patch in patches if not pool or rules[pool].tissue in patch.methods]
        notes = [*cohort.notes()]
        if not listing.card.generator and (unlabelled := sum(not row.labelled for row in listing.rows)):
            notes.append(
                f"Slides with no label were taken as unmarked, though a run would leave them out: {unlabelled}."
            )
        if len(sheets) > MAX_PATCHES:
            notes.append(f"The contact sheets hold the {MAX_PATCHES:,} patches most like ink, of {len(sheets):,}.")
        audits = [audit_method(method, patches, [*cohort.layouts]) for method in methods]
        title = f"the pool '{pool}'" if pool else "every tissue method's pool"
        ink_page = write_contact_sheets(folder / "ink.html", sheets, title, listed, cohort)
        report = Audit(cohort.dataset_record.label, audits, findings(audits), notes, folder / "audit.html", ink_page)
        samples = {method: _samples(left_out(method, patches), cohort) for method in methods}
        maps = {name: _disagreement(layout, methods) for name, layout in cohort.layouts.items()}
    write_page(report.page, "audit.html", audit=report, samples=samples, maps=maps)
    return report


def _methods(cohort: Cohort) -> list[TissueMethod]:
    slides = cohort.dataset.slides
    usable: dict[TissueMethod, bool] = {
        "saturation": True,
        "entropy": True,
        "given": all(slide.truth.content[1] for slide in slides),
        "grandqc": any(slide.grandqc for slide in slides) and not cohort.listing.recipes,
    }
    return [method for method, there in usable.items() if there]


def _samples(patches: Sequence[Patch], cohort: Cohort) -> list[tuple[Patch, list[bytes]]]:
    return [
        (patch, [*map(looks_in(cohort.layouts[patch.slide].looks).picture, tiles_of(patch.corner, POOL_STRIDE_PX))])
        for patch in shuffled(patches, cohort.dataset.digest)[:_SAMPLES]
    ]


def _disagreement(layout: Layout, methods: Sequence[TissueMethod]) -> dict[str, bytes]:
    """The slide, and for each method what another takes for tissue and it does not."""
    survey = Survey.load(layout.survey.path)
    canvas, masks = Canvas(layout.slide.pixels.slide, survey.thumbnail, _MAP_PX), layout.tissue_by_method(survey)
    by_any = np.logical_or.reduce([masks[method] for method in methods])
    maps = {method: canvas.tint(canvas.faded(), by_any & ~masks[method], ORANGE, 0.75) for method in methods}
    return {"": jpeg(canvas.picture)} | {str(method): jpeg(image) for method, image in maps.items()}
