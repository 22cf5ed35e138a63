"""Our own verdict on a fall in clean FP, which chance between seeds seldom earns.

The paper's rule looks at pooled counts, where one large slide decides, and takes no account of a fit's seed, which
moves all the slides that it scores. This one asks for a fall beyond the seeds' reach, in the pool and case by case.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cleanslide.protocol import Region
from cleanslide.userfiles import Strict
from cleanslide.verdicts.arm import ArmResults
from cleanslide.verdicts.finding import Outcome

LEVEL = 0.05
MIN_CASES = 5  # With fewer, even a fall in every one has a chance above 5%.
MAX_MARGIN = 0.8
MIN_SEED_SD = 0.2  # Of the logarithm of clean FP. The paper's two pairs of seeds give 0.15.
_NORMAL_95 = 1.645


class StrictVerdict(Strict):
    outcome: Literal["confirmed", "not confirmed", "too few cases"]
    region: Region
    cases: int
    margin: float
    below: int  # Cases whose clean FP is under the margin times the baseline's,
    above: int  # and those in which it is over. One with none in either arm is neither.
    p: float
    text: str


def seed_margin(baseline: ArmResults, candidate: ArmResults, region: Region, whole: Sequence[ArmResults]) -> float:
    """The ratio that one time in twenty, seeds alone would get below."""
    logs = [np.log([rate for rate in arm.rates_by_seed(region) if rate]) for arm in whole]
    squares = sum(float(np.var(each)) * len(each) for each in logs if len(each) > 1)
    deviation = math.sqrt(squares / max(1, sum(len(each) - 1 for each in logs if len(each))))
    error = max(MIN_SEED_SD, deviation) * math.sqrt(1 / len(baseline.seeds) + 1 / len(candidate.seeds))
    return min(MAX_MARGIN, math.exp(-_NORMAL_95 * error))


def strict_verdict(
    baseline: ArmResults, candidate: ArmResults, region: Region, guard: Outcome, whole: Sequence[ArmResults]
) -> StrictVerdict:
    """`guard` is what the criteria on sensitivity came to. `whole` is the arms with all their seeds."""
    margin = seed_margin(baseline, candidate, region, whole)
    old, new = (arm.rates_by_case(region) for arm in (baseline, candidate))
    cases = int(np.count_nonzero(~np.isnan(old + new)))
    below, above = int(np.count_nonzero(new < margin * old)), int(np.count_nonzero(new > margin * old))
    p = sum(math.comb(below + above, count) for count in range(below, below + above + 1)) / 2 ** (below + above)
    before, after = (arm.rate(arm.clean_fp(region)) or 0 for arm in (baseline, candidate))
    lacking = [
        *([f"the pooled ratio is not under {margin:.2f}"] if not after < margin * before else []),
        *(["too few of the cases agree"] if p > LEVEL else []),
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
