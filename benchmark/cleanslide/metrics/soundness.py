"""Whether a stored result's figures follow from its own counts."""

from collections.abc import Mapping
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.envelope import Envelope
from cleanslide.metrics.measures import RESAMPLES, Resampled

_ROUNDING = 1e-7


def recounted(result: Envelope, source: Path | str, intervals: bool = True) -> Mapping[str, Resampled]:
    """Each metric, made again. A result that says anything else is refused."""
    found, stated = result.resampled(RESAMPLES if intervals else 0), result.metrics.by_name()
    for name in sorted(found.keys() | stated.keys()):
        if name not in found or name not in stated:
            raise BadInput(
                f"{source}: has {'a' if name in stated else 'no'} {name}, unlike its own counts. Run it again."
            )
        ours = found[name].estimate()
        for field in ("value", "n", "low", "high") if intervals else ("value", "n"):
            said, counted = getattr(stated[name], field), getattr(ours, field)
            if (said is None) != (counted is None) or abs((said or 0) - (counted or 0)) > _ROUNDING:
                what = name if field == "value" else f"{name}.{field}"
                raise BadInput(f"{source}: gives {what} as {said}, but its own counts give {counted}. Run it again.")
    terms = result.protocol.model_extra
    if terms and digest(terms) != result.protocol.digest:
        raise BadInput(f"{source}: its protocol's digest is not that of the numbers and folds beside it. Run it again.")
    return found
