"""Checks that a result's figures follow from its counts, and that two results were judged against the same truth."""

from collections.abc import Mapping
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.results.base import BaseResult
from cleanslide.results.bootstrap import RESAMPLES, Resampled

_ROUNDING = 1e-7
_SLACK = 0.02  # Processors round differently, so a generated slide's regions can differ by a few cells.


def recounted(result: BaseResult, source: Path | str, intervals: bool = True) -> Mapping[str, Resampled]:
    """Computes each metric again, and refuses a result that states anything else."""
    found = result.resampled(RESAMPLES if intervals else 0)
    for name, stated in sorted(result.metrics.by_name().items()):
        if name not in found:
            raise BadInput(f"{source}: states {name}, but its own counts give no such metric. Run it again.")
        ours = found[name].estimate()
        for part in ("value", "n", "low", "high") if intervals else ("value", "n"):
            said, counted = getattr(stated, part), getattr(ours, part)
            if (said is None) != (counted is None) or abs((said or 0) - (counted or 0)) > _ROUNDING:
                what = name if part == "value" else f"{name}.{part}"
                raise BadInput(f"{source}: gives {what} as {said}, but its own counts give {counted}. Run it again.")
    if (described := result.protocol.model_extra) and digest(described) != result.protocol.digest:
        raise BadInput(f"{source}: its protocol's digest does not match the numbers and folds beside it. Run it again.")
    return found


class GroundTruth:
    """What a result was judged against. Its digests cover only the input files, not what the harness made of them."""

    def __init__(self, result: BaseResult) -> None:
        self._slides, self._truth = (result.slide_list(), result.dataset.origin), result.truth()

    def agrees(self, other: "GroundTruth") -> bool:
        pairs = [(ours, other._truth[region]) for region, ours in self._truth.items() if region in other._truth]
        counts = ((a.get(key, 0), b.get(key, 0)) for a, b in pairs if a != b for key in a.keys() | b.keys())
        return self._slides == other._slides and all(abs(a - b) <= 2 + _SLACK * max(a, b) for a, b in counts)


def same_slides(one: BaseResult, other: BaseResult) -> bool:
    return GroundTruth(one).agrees(GroundTruth(other))
