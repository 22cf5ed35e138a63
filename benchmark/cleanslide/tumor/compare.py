"""Compares two classifiers on one experiment, by the paired difference in their test AUC."""

from collections.abc import Sequence
from typing import Literal

from cleanslide.errors import BadInput
from cleanslide.results.base import same_slides
from cleanslide.results.bootstrap import FEW_CASES, Estimate, Resampled
from cleanslide.results.compare import Conclusion, check_one_arm
from cleanslide.tumor.result import TumorResult


class Difference(Conclusion):
    outcome: Literal["better", "worse", "inconclusive"]
    summary: str
    auroc: Estimate  # The candidate's minus the baseline's.
    cautions: list[str]

    def lines(self) -> list[str]:
        return self.cautions


def difference_of(
    baseline: str, old: Sequence[Resampled], candidate: str, new: Sequence[Resampled], dataset: str
) -> Difference:
    """`old` and `new` hold each seed's test AUC."""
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


def compare_arms(baseline: list[TumorResult], candidate: list[TumorResult], study: object) -> Difference:
    first = baseline[0]
    for side in (baseline, candidate):
        check_one_arm(side)
        for each in side:
            if each.comparison_key != first.comparison_key or not same_slides(first, each):
                raise BadInput(f"{first.arm} and {each.arm}: made on different data, protocols or experiments.")
    old, new = ([each.resampled()["auroc"] for each in side] for side in (baseline, candidate))
    return difference_of(first.arm, old, candidate[0].arm, new, first.dataset.label)
