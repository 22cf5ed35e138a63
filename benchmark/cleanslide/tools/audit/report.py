"""Runs the audit and writes its pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.artifact.cohort import Cohort, open_cohort
from cleanslide.artifact.plan import layout_plan
from cleanslide.artifact.pools.boxes import tiles_of
from cleanslide.artifact.pools.ink_list import read_ink_list
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.protocol import PAPER_POOLS, PLAIN_POOLS, POOL_STRIDE_PX, ProtocolOptions
from cleanslide.data.constants import Level, TissueMethod
from cleanslide.data.datasets.listing import read_listing
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.disk import run_checked
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.reports.drawing import ORANGE, Canvas, jpeg
from cleanslide.reports.pages import render
from cleanslide.runtime.batches import shuffled
from cleanslide.tools.audit.contact_sheets import MAX_PATCHES, contact_sheets
from cleanslide.tools.audit.pools import MethodAudit, Patch, audit_method, findings, left_out, patches_of
from cleanslide.userfiles import as_bad_input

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
    with as_bad_input("options"):
        protocol = ProtocolOptions(level=level)
    check_writable(folder)
    (output := OutputFolder(folder)).check_free_for(["audit.html", "ink.html"])
    with run_context(options) as context:
        listing = read_listing(dataset, Path(), context.store, problems)
        cohort = open_cohort(listing.all_labelled(), protocol, context, problems)
        methods = _methods(cohort)
        if pool and rules[pool].tissue not in methods:
            raise BadInput(f"{listing.path}: lacks the masks that the pool '{pool}' is made from.")
        ink_file = Path(ink) if ink else listing.ink_list
        listed = read_ink_list(ink_file, cohort.listing, cohort.dataset) if ink_file else None
        run_checked(layout_plan([cohort], with_pools=True), context)

        patches = [patch for layout in cohort.layouts.values() for patch in patches_of(layout, methods)]
        sheets = [patch for patch in patches if not pool or rules[pool].tissue in patch.methods]
        notes = [*cohort.notes()]
        if not listing.card.generator and (unlabelled := sum(not row.labelled for row in listing.rows)):
            notes.append(f"{unlabelled} slides have no label and were taken as unmarked. A run would leave them out.")
        if len(sheets) > MAX_PATCHES:
            notes.append(f"The contact sheets hold the {MAX_PATCHES:,} patches most like ink, of {len(sheets):,}.")
        audits = [audit_method(method, patches, [*cohort.layouts]) for method in methods]
        title = f"the pool '{pool}'" if pool else "every tissue method's pool"
        ink_page = contact_sheets(sheets, title, listed, cohort)
        report = Audit(
            cohort.dataset_record.label, audits, findings(audits), notes, folder / "audit.html", folder / "ink.html"
        )
        samples = {method: _samples(left_out(method, patches), cohort) for method in methods}
        maps = {name: _disagreement(layout, methods) for name, layout in cohort.layouts.items()}
    output.write({"audit.html": render("audit.html", audit=report, samples=samples, maps=maps), "ink.html": ink_page})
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
        (
            patch,
            [*map(read_patch_stats(cohort.layouts[patch.slide].stats).picture, tiles_of(patch.corner, POOL_STRIDE_PX))],
        )
        for patch in shuffled(patches, cohort.dataset.digest)[:_SAMPLES]
    ]


def _disagreement(layout: Layout, methods: Sequence[TissueMethod]) -> dict[str, bytes]:
    """Returns pictures of the slide and, for each method, of the tissue that only other methods find."""
    found_masks = layout.tissue_masks()
    canvas, masks = (
        Canvas(layout.slide.pixels.slide, found_masks.thumbnail, _MAP_PX),
        layout.tissue_by_method(found_masks),
    )
    by_any = np.logical_or.reduce([masks[method] for method in methods])
    maps = {method: canvas.tint(canvas.faded(), by_any & ~masks[method], ORANGE, 0.75) for method in methods}
    return {"": jpeg(canvas.picture)} | {str(method): jpeg(image) for method, image in maps.items()}
