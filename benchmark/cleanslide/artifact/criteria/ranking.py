"""Whether a candidate is better than a baseline, by the paired difference in the metric that ranks them."""

from collections.abc import Sequence
from typing import Literal

from cleanslide.artifact.criteria.base import ArmResults, BaseCriterion, Figures, Finding, Outcome
from cleanslide.artifact.metrics import RANKED_BY
from cleanslide.results.bootstrap import Estimate
from cleanslide.results.difference import Lead, change_in_words, paired_difference
from cleanslide.userfiles import StrictModel

_MASKS_BY = "dice_at_threshold"
_IN_WORDS = {RANKED_BY: "sensitivity at 5% FP", _MASKS_BY: "Dice"}


class RankingDifference(StrictModel):
    outcome: Lead
    metric: str
    difference: Estimate  # The candidate's minus the baseline's.
    summary: str


def ranking_difference(baseline: ArmResults, candidate: ArmResults) -> RankingDifference:
    masks = sum(arm.results[0].detector.output == "mask" for arm in (baseline, candidate))
    metric = _MASKS_BY if masks == 2 else RANKED_BY
    outcome, found = paired_difference(baseline.resampled(metric), candidate.resampled(metric))
    pair = f"{candidate.name} against {baseline.name} on {baseline.results[0].dataset.label}"
    if found.value is not None:
        summary = f"{outcome.capitalize()}: {pair} changes {_IN_WORDS[metric]} by {change_in_words(found)}."
    else:
        cause = "no artifact type has enough cells and cases"
        if masks == 1:
            cause = "a mask has one operating point. Their board gives the score map's sensitivity at the mask's FP"
        summary = f"Not ranked: {pair}, since {cause}."
    return RankingDifference(outcome=outcome, metric=metric, difference=found, summary=summary)


class Ranking(BaseCriterion):
    kind: Literal["ranking"] = "ranking"

    @property
    def asks(self) -> str:
        return "the 95% interval of the change in the ranking metric lies above zero"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        found = ranking_difference(baseline, candidate)
        if found.difference.value is None:
            return "undefined", "The two have no ranking metric in common.", {}
        outcomes: dict[Lead, Outcome] = {"better": "met", "worse": "contradicted", "inconclusive": "inconclusive"}
        return outcomes[found.outcome], f"The change is {change_in_words(found.difference)}.", dict(found.difference)

    def brief(self, figures: Figures) -> str:
        return change_in_words(Estimate(**figures))
