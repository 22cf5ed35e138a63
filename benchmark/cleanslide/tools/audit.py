"""`audit` compares the pools that the tissue methods would give, with no labels and no training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from cleanslide.artifact.cohort import Cohort, open_cohort
from cleanslide.artifact.plan import layout_plan
from cleanslide.artifact.pools.ink_list import COLUMNS, InkList, place_on_level_0, read_ink_list
from cleanslide.artifact.pools.layout import Layout, cells_of, tiles_of
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.protocol import PAPER_POOLS, PLAIN_POOLS, POOL_STRIDE_PX, ProtocolOptions
from cleanslide.cache.digests import digest
from cleanslide.data.constants import Level, TissueMethod
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.datasets.slide_list import table_line
from cleanslide.data.slides.reader import Corner
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.disk import run_checked
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.reports.drawing import ORANGE, Canvas, jpeg
from cleanslide.reports.site import data_uri, render
from cleanslide.runtime.batches import shuffled
from cleanslide.userfiles import as_bad_input

# In the paper, the saturation method lacks about a third of the entropy method's patches, and those are about
# four times as clear as the ones that it keeps.
MUCH_LEFT_OUT = 0.1
CLEAR = 0.2
CLEARER = 1.5
MAX_PATCHES = 20_000  # About 150 MB of page.
_SAMPLES = 12
_MAP_PX = 360


@dataclass(frozen=True)
class Patch:
    slide: str
    corner: Corner
    clear: float
    clear_within: float  # The clear space within its tissue. A patch at a section's edge is half glass, but has no fat.
    ink: float
    inky: bool
    methods: frozenset[TissueMethod]  # The methods that take it.
    unmasked: bool = False  # Its slide has no given mask, so that method cannot be said to leave it out.


@dataclass(frozen=True)
class MethodAudit:
    method: TissueMethod
    patches: int
    clear_space: float | None
    inky: int  # Of its patches, those that the colour rule takes for ink.
    by_slide: dict[str, int]
    left_out: int  # Patches that another method takes, and that are free of ink.
    left_out_share: float | None  # Their share of all ink-free patches.
    clear_within: float | None  # The clear space within the tissue of its own patches.
    left_out_clear_within: float | None  # The same for the patches that it leaves out.

    @property
    def misses_clear_space(self) -> bool:
        return self.misses_much and (self.left_out_clear_within or 0) >= max(CLEAR, CLEARER * (self.clear_within or 0))

    @property
    def misses_much(self) -> bool:
        return (self.left_out_share or 0) >= MUCH_LEFT_OUT


def patches_of(layout: Layout, methods: Sequence[TissueMethod]) -> Iterator[Patch]:
    stats, taken = read_patch_stats(layout.stats), {method: set(layout.patches(method)) for method in methods}
    masks = layout.tissue_by_method(layout.tissue_masks())
    by_any, unmasked = np.logical_or.reduce([masks[method] for method in methods]), not layout.slide.truth.content[1]
    for corner in sorted(set[Corner]().union(*taken.values())):
        takers = frozenset(method for method in methods if corner in taken[method])
        clear, tissue = stats.clear(corner), float(by_any[cells_of(corner)].mean())
        within = max(0, clear + tissue - 1) / tissue
        yield Patch(layout.slide.name, corner, clear, within, stats.ink(corner), stats.inky(corner), takers, unmasked)


def _usable(method: TissueMethod, patches: Sequence[Patch]) -> list[Patch]:
    return [patch for patch in patches if not patch.inky and not (method == "given" and patch.unmasked)]


def left_out(method: TissueMethod, patches: Sequence[Patch]) -> list[Patch]:
    return [patch for patch in _usable(method, patches) if method not in patch.methods]


def audit_method(method: TissueMethod, patches: Sequence[Patch], slides: Sequence[str]) -> MethodAudit:
    own, others = [patch for patch in patches if method in patch.methods], left_out(method, patches)
    by_slide, usable = dict.fromkeys(slides, 0), len(_usable(method, patches))
    for patch in own:
        by_slide[patch.slide] += 1
    return MethodAudit(
        method=method,
        patches=len(own),
        clear_space=fmean(patch.clear for patch in own) if own else None,
        inky=sum(patch.inky for patch in own),
        by_slide=by_slide,
        left_out=len(others),
        left_out_share=len(others) / usable if usable else None,
        clear_within=fmean(patch.clear_within for patch in own) if own else None,
        left_out_clear_within=fmean(patch.clear_within for patch in others) if others else None,
    )


def findings(methods: Sequence[MethodAudit]) -> list[str]:
    if not any(each.patches for each in methods):
        return ["No method finds a whole 1,024 px patch at 10x that is half tissue. Check the slides and 'mpp'."]
    found = []
    for each in (each for each in methods if each.misses_much):
        share = f"{each.left_out_share:.0%} of the patches that any method takes"
        own = f"against {each.clear_within:.0%} in its own" if each.patches else "and it takes none itself"
        clear = f"Their tissue is {each.left_out_clear_within:.0%} clear space, {own}."
        found.append(
            f"The {each.method} method leaves out much clear-space tissue: {share}. {clear} A detector fitted on its "
            "pool may flag fat, alveoli and loose stroma."
            if each.misses_clear_space
            else f"The {each.method} method leaves out {share}, but not for their clear space. {clear}"
        )
    if sound := [each.method for each in methods if not each.misses_much]:
        found.append(f"Little is left out, under {MUCH_LEFT_OUT:.0%} of the patches, by: {', '.join(sound)}.")
    return found


def contact_sheets(patches: Sequence[Patch], title: str, listed: InkList | None, cohort: Cohort) -> bytes:
    """Likely ink comes first. The rest keep their order, in which a stroke's faint neighbours lie side by side."""
    shown = sorted(patches, key=lambda patch: -patch.ink)[:MAX_PATCHES]
    quarters: dict[tuple[str, Corner], int] = {}

    def line(slide: str, corner: Corner) -> str:
        return table_line([slide, *map(str, place_on_level_0(corner, cohort.layouts[slide].slide.pixels.slide))])

    items = [
        {
            "line": line(patch.slide, patch.corner),
            "slide": patch.slide,
            "likely": patch.inky,
            "quarters": [
                quarters.setdefault((patch.slide, tile), len(quarters))
                for tile in tiles_of(patch.corner, POOL_STRIDE_PX)
            ],
        }
        for patch in shown
    ]
    excluded = (
        [line(name, corner) for name, corners in listed.patches.items() for corner in sorted(corners)] if listed else []
    )
    review = {
        "key": "cleanslide-ink-" + digest(cohort.dataset.digest, cohort.protocol.level, excluded),
        "header": table_line(COLUMNS),
        "patches": items,
        "excluded": excluded,
        "pictures": [data_uri(read_patch_stats(cohort.layouts[name].stats).picture(tile)) for name, tile in quarters],
    }
    return render("ink.html", name=cohort.dataset_record.label, pool=title, total=len(patches), review=review)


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
        cohort = replace(cohort, layouts={n: each for n, each in cohort.layouts.items() if not each.slide.control})
        run_checked(layout_plan([cohort], with_pools=True), context)

        patches = [patch for layout in cohort.layouts.values() for patch in patches_of(layout, methods)]
        sheets = [patch for patch in patches if not pool or rules[pool].tissue in patch.methods]
        notes = [*cohort.notes()]
        if not listing.card.generator and (unlabelled := sum(not row.labelled for row in listing.rows)):
            notes.append(f"Slides with no label ({unlabelled}) were taken as unmarked. A run would leave them out.")
        if "given" in methods and (bare := sum(not slide.truth.content[1] for slide in cohort.dataset.slides)):
            notes.append(f"The method 'given' is not judged on the slides that have no tissue mask ({bare}).")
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
        "given": any(slide.truth.content[1] for slide in slides),
        "grandqc": any(slide.grandqc for slide in slides) and not cohort.listing.recipes,
        "robust": True,
        "brightness": True,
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
    shown = [method for method in methods if method != "given" or layout.slide.truth.content[1]]
    maps = {method: canvas.tint(canvas.faded(), by_any & ~masks[method], ORANGE, 0.75) for method in shown}
    return {"": jpeg(canvas.picture)} | {str(method): jpeg(image) for method, image in maps.items()}
