"""Compares the tissue methods' pools, patch by patch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from cleanslide.artifact.pools.boxes import cells_of
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.data.constants import TissueMethod
from cleanslide.data.slides.reader import Corner

# In the paper, the saturation method lacks about a third of the entropy method's patches, and those are about
# four times as clear as the ones that it keeps.
MUCH_LEFT_OUT = 0.1
CLEAR = 0.2
CLEARER = 1.5


@dataclass(frozen=True)
class Patch:
    slide: str
    corner: Corner
    clear: float
    clear_within: float  # The clear space within its tissue. A patch at a section's edge is half glass, but has no fat.
    ink: float
    inky: bool
    methods: frozenset[TissueMethod]  # The methods that take it.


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
    by_any = np.logical_or.reduce([masks[method] for method in methods])
    for corner in sorted(set[Corner]().union(*taken.values())):
        takers = frozenset(method for method in methods if corner in taken[method])
        clear, tissue = stats.clear(corner), float(by_any[cells_of(corner)].mean())
        within = max(0, clear + tissue - 1) / tissue
        yield Patch(layout.slide.name, corner, clear, within, stats.ink(corner), stats.inky(corner), takers)


def left_out(method: TissueMethod, patches: Sequence[Patch]) -> list[Patch]:
    return [patch for patch in patches if method not in patch.methods and not patch.inky]


def audit_method(method: TissueMethod, patches: Sequence[Patch], slides: Sequence[str]) -> MethodAudit:
    own, others = [patch for patch in patches if method in patch.methods], left_out(method, patches)
    by_slide, usable = dict.fromkeys(slides, 0), sum(not patch.inky for patch in patches)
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
