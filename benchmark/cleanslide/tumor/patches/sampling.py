"""Decides how many patches of each class each slide gives."""

import math
from collections.abc import Mapping, Sequence

from cleanslide.cache.digests import digest
from cleanslide.tumor.patches.splits import TumorSlide
from cleanslide.tumor.protocol import BESIDE, BOUNDARY, NORMAL, PURE, SPLITS, Patching

SPARE = 0.1  # Extracted beyond a slide's part, to make up for slides with less tissue than was reckoned.

PatchCounts = Mapping[str, Mapping[int, int]]  # By slide, and then by class.


def spread(target: int, room: Mapping[str, int]) -> dict[str, int]:
    """Spreads a target evenly over slides. What a slide lacks room for goes to the others."""
    parts = {}
    for done, name in enumerate(sorted(room, key=lambda name: (room[name], digest(name)))):
        parts[name] = min(room[name], target // (len(room) - done))
        target -= parts[name]
    return parts


def allotted(
    slides: Sequence[TumorSlide], room: PatchCounts, patching: Patching, more: float = 0
) -> dict[str, dict[int, int]]:
    counts: dict[str, dict[int, int]] = {slide.name: {} for slide in slides}
    for split in SPLITS:
        for kind in (NORMAL, BESIDE, BOUNDARY, PURE):
            giving = {m.name: room[m.name][kind] for m in slides if m.split == split and kind in room[m.name]}
            for name, count in spread(math.ceil(patching.target(split) * (1 + more)), giving).items():
                counts[name][kind] = count
    return counts


def quotas(slides: Sequence[TumorSlide], outlined: PatchCounts, patching: Patching) -> dict[str, dict[int, int]]:
    """Returns the most patches to extract. This needs no pixels, so slides can be downloaded one at a time.

    `outlined` is the number of tumour patches that each annotation has room for. Normal tissue is taken to be ample.
    """
    ample = 2 * max(patching.per_class, patching.test_per_class)
    room = {
        each.name: {**outlined[each.name], **({BESIDE: ample} if each.exhaustive else {})}
        if each.annotation
        else {NORMAL: ample}
        for each in slides
    }
    counts = allotted(slides, room, patching, SPARE)
    return {name: {kind: _stepped(count) for kind, count in own.items()} for name, own in counts.items()}


def _stepped(count: int) -> int:
    """Rounds up by at most an eighth, so that a change to one slide seldom makes the others' patches stale."""
    step = 1 << max(0, count.bit_length() - 4)
    return -(-count // step) * step
