"""Asks whether a fall in clean FP is more than chance between seeds would give.

The paper's rule looks at pooled counts, where one large slide decides. It also ignores a fit's seed, which moves all
the slides that the fit scores. Our stricter rule asks for a fall that seeds would seldom give, both pooled and case by
case.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cleanslide.artifact.criteria.arm import ArmResults
from cleanslide.artifact.criteria.base import Outcome, ratio_of
from cleanslide.artifact.protocol import Region
from cleanslide.userfiles import StrictModel


class SeedSpread(StrictModel):
    region: Region
    ratio: float | None  # The lowest seed's clean FP over the highest's, in the arm where they differ most.
    within: bool | None  # Whether the arms are no further apart than that.
    text: str


def seed_spread(baseline: ArmResults, candidate: ArmResults, region: Region) -> SeedSpread:
    def rate(arm: ArmResults) -> float | None:
        return arm.rate(arm.clean_fp(region))

    spreads, parts = [], []
    for arm in (baseline, candidate):
        rates = arm.rates_by_seed(region)
        if len(arm.results) == 1:
            parts.append(f"{arm.name} has only one seed")
        elif rates:
            spreads.append(min(rates) / max(rates) if max(rates) else 1.0)
            parts.append(
                f"the {len(rates)} seeds of {arm.name} run from {min(rates):.4f} to {max(rates):.4f}, "
                f"a ratio of {spreads[-1]:.3f}"
            )
    if not spreads:
        cause = "Only one seed was run" if len(parts) == 2 else "Clean FP is undefined"
        return SeedSpread(
            region=region, ratio=None, within=None, text=f"{cause}, so the spread between seeds is unknown."
        )
    rates = [rate(baseline) or 0, rate(candidate) or 0]
    apart = ratio_of(max(rates), min(rates))
    within = apart is None or apart >= min(spreads)
    ending = "The arms differ by no more than seeds do." if within else "The arms differ by more than that."
    return SeedSpread(
        region=region, ratio=min(spreads), within=within, text=f"Spread between seeds: {'; '.join(parts)}. {ending}"
    )


_SIGNIFICANCE = 0.05
MIN_CASES = 5  # With fewer, even a fall in every one has a chance above 5%.
MAX_MARGIN = 0.8
MIN_SEED_SD = 0.2  # Of the logarithm of clean FP. The paper's two pairs of seeds give 0.15.
_NORMAL_95 = 1.645


class StrictVerdict(StrictModel):
    outcome: Literal["confirmed", "not confirmed", "too few cases"]
    region: Region
    cases: int
    margin: float
    below: int  # Cases whose clean FP is under the margin times the baseline's,
    above: int  # and those in which it is over. One with none in either arm is neither.
    p: float
    text: str


def seed_margin(baseline: ArmResults, candidate: ArmResults, region: Region, whole: Sequence[ArmResults]) -> float:
    """Returns the ratio that seeds alone would fall below one time in twenty."""
    logs = [np.log([rate for rate in arm.rates_by_seed(region) if rate]) for arm in whole]
    squares = sum(float(np.var(each)) * len(each) for each in logs if len(each) > 1)
    deviation = math.sqrt(squares / max(1, sum(len(each) - 1 for each in logs if len(each))))
    error = max(MIN_SEED_SD, deviation) * math.sqrt(1 / len(baseline.seeds) + 1 / len(candidate.seeds))
    return min(MAX_MARGIN, math.exp(-_NORMAL_95 * error))


def strict_verdict(
    baseline: ArmResults, candidate: ArmResults, region: Region, guard: Outcome, whole: Sequence[ArmResults]
) -> StrictVerdict:
    """`guard` is the outcome of the criteria on sensitivity. `whole` holds the two arms with all their seeds."""
    margin = seed_margin(baseline, candidate, region, whole)
    old, new = (arm.rates_by_case(region) for arm in (baseline, candidate))
    cases = int(np.count_nonzero(~np.isnan(old + new)))
    below, above = int(np.count_nonzero(new < margin * old)), int(np.count_nonzero(new > margin * old))
    p = sum(math.comb(below + above, count) for count in range(below, below + above + 1)) / 2 ** (below + above)
    before, after = (arm.rate(arm.clean_fp(region)) or 0 for arm in (baseline, candidate))
    lacking = [
        *([f"the pooled ratio is not under {margin:.2f}"] if not after < margin * before else []),
        *(["too few of the cases agree"] if p > _SIGNIFICANCE else []),
        *([] if guard == "met" else ["sensitivity is not shown to be kept"]),
    ]
    outcome: Literal["confirmed", "not confirmed", "too few cases"] = "not confirmed" if lacking else "confirmed"
    text = (
        f"{outcome}{' (' + '; '.join(lacking) + ')' if lacking else ''}. Clean FP is under {margin:.2f} times the "
        f"baseline's in {below} of {cases} clean cases, and over it in {above} (sign test, p = {p:.2g})."
    )
    if cases < MIN_CASES:
        outcome, text = "too few cases", f"too few clean cases to tell (n = {cases}, and it takes {MIN_CASES})."
    figures = {"region": region, "cases": cases, "margin": round(margin, 10), "below": below, "above": above, "p": p}
    return StrictVerdict.model_validate({"outcome": outcome, "text": f"By our stricter rule: {text}", **figures})
