"""The clean patches that one fold is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

from cleanslide.cache.digests import digest
from cleanslide.pools.layout import Layout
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

    @property
    def size(self) -> int:
        return sum(len(share.patches) for share in self.shares)

    @property
    def key(self) -> str:
        """By content, so that rules which pick the same patches share one fit."""
        return digest([(s.slide.identity, s.slide.pixels.key, s.patches, s.weight) for s in self.shares])


def build_pool(rule: PoolRule, training: Sequence[Layout]) -> Pool:
    givers = [(layout.slide, layout.patches(rule.tissue)) for layout in training if layout.patches(rule.tissue)]
    givers.sort(key=lambda giver: giver[0].identity)
    sizes = [len(patches) for _, patches in givers]
    rescale = sum(sizes) / sum(size**rule.balance for size in sizes) if sizes else 1
    return Pool(tuple(Share(slide, patches, len(patches) ** (rule.balance - 1) * rescale) for slide, patches in givers))
