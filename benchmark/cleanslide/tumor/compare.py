"""Compares two classifiers on one experiment, by the paired difference in their test AUC."""

from collections.abc import Sequence

from cleanslide.errors import BadInput
from cleanslide.results.base import same_slides
from cleanslide.results.bootstrap import Estimate, Resampled
from cleanslide.results.compare import Conclusion, check_one_arm
from cleanslide.results.difference import Lead, change_in_words, paired_difference
from cleanslide.tumor.result import TumorResult


class Difference(Conclusion):
    outcome: Lead
    summary: str
    auroc: Estimate  # The candidate's minus the baseline's.
    cautions: list[str]

    def lines(self) -> list[str]:
        return self.cautions


def difference_of(
    baseline: str, old: Sequence[Resampled], candidate: str, new: Sequence[Resampled], dataset: str
) -> Difference:
    """`old` and `new` hold each seed's test AUC."""
    outcome, found = paired_difference(old, new)
    one_seed = ["An arm has only one seed, so the spread between its seeds is unknown."] * (
        min(len(old), len(new)) == 1
    )
    change = f"changes the test AUC by {change_in_words(found)}"
    summary = f"{outcome.capitalize()}: {candidate} against {baseline} on {dataset} {change}."
    return Difference(outcome=outcome, summary=summary, auroc=found, cautions=one_seed)


def compare_arms(baseline: list[TumorResult], candidate: list[TumorResult], study: object) -> Difference:
    first = baseline[0]
    for side in (baseline, candidate):
        check_one_arm(side)
        for each in side:
            if each.comparison_key != first.comparison_key or not same_slides(first, each):
                raise BadInput(f"{first.arm} and {each.arm}: made on different data, protocols or experiments.")
    old, new = ([each.resampled()["auroc"] for each in side] for side in (baseline, candidate))
    return difference_of(first.arm, old, candidate[0].arm, new, first.dataset.label)
