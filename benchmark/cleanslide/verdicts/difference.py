"""Two classifiers on one experiment: the paired difference of their test AUC."""

from collections.abc import Sequence
from typing import Literal

from cleanslide.errors import BadInput
from cleanslide.metrics.envelope import same_slides
from cleanslide.metrics.measures import FEW_CASES, RESAMPLES, Estimate, Resampled
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.userfiles import Strict


class Difference(Strict):
    outcome: Literal["better", "worse", "inconclusive"]
    summary: str
    auroc: Estimate  # The candidate's less the baseline's.
    cautions: list[str]

    def lines(self) -> list[str]:
        return self.cautions

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.lines()])


def difference(baseline: Sequence[TumorResult], candidate: Sequence[TumorResult]) -> Difference:
    first = baseline[0]
    for side in (baseline, candidate):
        if len({each.makings for each in side}) > 1 or len({each.seed for each in side}) < len(side):
            raise BadInput(f"{side[0].arm}: one side of a comparison is one arm's seeds, each once.")
        for each in side:
            if gap := each.gap():
                raise BadInput(f"{each.arm}: incomplete, so it cannot be compared: {gap}")
            if each.makings[:2] != first.makings[:2] or not same_slides(first, each):
                raise BadInput(f"{first.arm} and {each.arm}: made on different data, protocols or experiments.")
    old, new = ([each.resampled(RESAMPLES)["auroc"] for each in side] for side in (baseline, candidate))
    return difference_of(first.arm, old, candidate[0].arm, new, first.dataset.label)


def difference_of(
    baseline: str, old: Sequence[Resampled], candidate: str, new: Sequence[Resampled], dataset: str
) -> Difference:
    """Of each seed's test AUC."""
    before, after = Resampled.in_turn(old), Resampled.in_turn(new)
    found = Resampled(after.values - before.values, before.slides, before.cases).estimate()
    outcome: Literal["better", "worse", "inconclusive"] = (
        "better" if (found.low or 0) > 0 else "worse" if (found.high or 0) < 0 else "inconclusive"
    )
    bounds = "no interval" if found.low is None else f"95% interval {found.low:+.3f} to {found.high:+.3f}"
    cautions = {
        f"With so few cases on one side (n = {before.cases}), the interval is too narrow.": before.cases < FEW_CASES,
        "An arm has only one seed, so the spread between its seeds is unknown.": min(len(old), len(new)) == 1,
    }
    change = f"changes the test AUC by {found.value:+.3f} ({bounds})"
    summary = f"{outcome.capitalize()}: {candidate} against {baseline} on {dataset} {change}."
    return Difference(outcome=outcome, summary=summary, auroc=found, cautions=[c for c, on in cautions.items() if on])
