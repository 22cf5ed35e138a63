"""The criteria that rest on a paired difference: in the metric that ranks, and in false positives on clear space."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from cleanslide.artifact.criteria.base import (
    SLACK,
    ArmResults,
    BaseCriterion,
    Figures,
    Finding,
    Outcome,
    ratio_of,
    shown_ratio,
)
from cleanslide.artifact.metrics import CLEAR_SPACE_FP, RANKED_BY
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
    if reasons := [
        f"{arm.name} has no overall rank: {why[1]}"
        for arm in (baseline, candidate)
        if (why := arm.results[0].unranked())
    ]:
        outcome, found = "inconclusive", Estimate(value=None, low=None, high=None, n=0)
        summary = f"Not ranked: {pair}, since {reasons[0]}."
    elif found.value is not None:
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


class ClearSpace(BaseCriterion):
    kind: Literal["clear-space"] = "clear-space"
    max_ratio: float = Field(0.8, gt=0)

    @property
    def asks(self) -> str:
        return "clearly less clear-space tissue is flagged, at the threshold that flags 5% of dense tissue"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        old, new = (arm.resampled(CLEAR_SPACE_FP) for arm in (baseline, candidate))
        rise, change = paired_difference(old, new)
        before, after = (fmean(seed.values[0] for seed in side) for side in (old, new))
        if change.value is None or (ratio := ratio_of(before, after)) is None:
            return "undefined", "It takes two score maps, and a baseline that flags some clear-space tissue.", {}
        figures = {"baseline": before, "candidate": after, "ratio": ratio, "change": dict(change)}
        text = (
            f"Clear-space FP goes from {self.brief(figures)}. The change is {change_in_words(change)} "
            f"(needs a ratio of {self.max_ratio:g} or less, and an interval below zero)."
        )
        if rise == "worse":  # For false positives, a fall is the gain.
            return "met" if ratio <= self.max_ratio + SLACK else "not met", text, figures
        return "contradicted" if rise == "better" else "inconclusive", text, figures

    def brief(self, figures: Figures) -> str:
        ratio = shown_ratio(figures["ratio"], self.max_ratio, least=2)
        return f"{figures['baseline']:.4f} to {figures['candidate']:.4f}, a ratio of {ratio}"
