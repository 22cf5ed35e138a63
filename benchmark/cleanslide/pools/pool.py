"""The clean patches that one fold is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.pools.ink_list import InkList
from cleanslide.pools.layout import Layout
from cleanslide.pools.looks import looks_in
from cleanslide.protocol import PoolRule
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner


@dataclass(frozen=True)
class Share:
    """What one slide gives to a pool."""

    slide: LabelledSlide
    patches: tuple[Corner, ...]
    weight: float


@dataclass(frozen=True)
class Pool:
    shares: tuple[Share, ...]
    inked: int = 0  # Patches that were left out for their ink.

    @property
    def size(self) -> int:
        return sum(len(share.patches) for share in self.shares)

    @property
    def key(self) -> str:
        """By content, so that rules which pick the same patches share one fit."""
        return digest([(s.slide.identity, s.slide.pixels.key, s.patches, s.weight) for s in self.shares])


@dataclass(frozen=True)
class Picking:
    """A pool's rule, with the list and the other pool that it names."""

    rule: PoolRule
    ink_list: InkList | None = None
    size_of: "Picking | None" = None

    @property
    def ink(self) -> Literal["reviewed", "colour"] | None:
        return "reviewed" if self.ink_list else None if self.rule.ink == "keep" else "colour"

    def patches(self, layout: Layout) -> tuple[Corner, ...]:
        candidates = layout.patches(self.rule.tissue)
        if self.ink_list:
            listed = self.ink_list.patches.get(layout.slide.name, ())
            return tuple(patch for patch in candidates if patch not in listed)
        if self.ink:
            looks = looks_in(layout.looks)
            return tuple(patch for patch in candidates if not looks.inky(patch))
        return candidates


def build_pool(picking: Picking, training: Sequence[Layout]) -> Pool:
    rule, layouts = picking.rule, sorted(training, key=lambda layout: layout.slide.identity)
    picked = [picking.patches(layout) for layout in layouts]
    inked = sum(len(layout.patches(rule.tissue)) for layout in layouts) - sum(map(len, picked))
    if picking.size_of:
        picked = subsampled(picked, build_pool(picking.size_of, training).size, rule.seed)
    givers = [(layout.slide, patches) for layout, patches in zip(layouts, picked, strict=True) if patches]
    sizes = [len(patches) for _, patches in givers]
    rescale = sum(sizes) / sum(size**rule.balance for size in sizes) if sizes else 1
    shares = (Share(slide, patches, len(patches) ** (rule.balance - 1) * rescale) for slide, patches in givers)
    return Pool(tuple(shares), inked)


def subsampled(by_slide: Sequence[tuple[Corner, ...]], size: int, seed: int) -> list[tuple[Corner, ...]]:
    """At most `size` of all the slides' patches, drawn evenly, in their order."""
    ends = np.cumsum([0, *map(len, by_slide)])
    kept = np.random.RandomState(seed).permutation(ends[-1]) < size
    return [tuple(compress(patches, kept[start:])) for patches, start in zip(by_slide, ends, strict=False)]
