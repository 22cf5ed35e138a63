"""Judges a candidate against a baseline, by a study's criteria and by our stricter rule."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from cleanslide.artifact.criteria.base import ArmResults, Outcome, ratio_of
from cleanslide.artifact.criteria.pairwise import Bootstrap, Criterion, Ratio, Sensitivity
from cleanslide.artifact.criteria.ranking import RankingDifference, ranking_difference
from cleanslide.artifact.protocol import PRIMARY_REGION, Region
from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.results.base import DatasetRecord
from cleanslide.results.compare import Conclusion
from cleanslide.results.study import StudyRecord
from cleanslide.results.table import places_for
from cleanslide.userfiles import StrictModel

Overall = Literal["confirmed", "not confirmed", "contradicted", "inconclusive"]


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
_FEW_CASES = 20  # With fewer, the paper's criteria are often met by chance.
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
    bar = f"{margin:.{places_for(lambda margin: after < margin * before, margin, least=2)}f}"
    chance = "< 0.001" if p < 0.001 else f"= {p:.{places_for(lambda p: p > _SIGNIFICANCE, p)}f}"
    lacking = [
        *([f"the pooled ratio is not under {bar}"] if not after < margin * before else []),
        *(["too few of the cases agree"] if p > _SIGNIFICANCE else []),
        *([] if guard == "met" else ["sensitivity is not shown to be kept"]),
    ]
    outcome: Literal["confirmed", "not confirmed", "too few cases"] = "not confirmed" if lacking else "confirmed"
    text = (
        f"{outcome}{' (' + '; '.join(lacking) + ')' if lacking else ''}. Clean FP is under {bar} times the "
        f"baseline's in {below} of {cases} clean cases, and over it in {above} (sign test, p {chance})."
    )
    if cases < MIN_CASES:
        outcome, text = "too few cases", f"too few clean cases to tell (n = {cases}, and it takes {MIN_CASES})."
    figures = {"region": region, "cases": cases, "margin": round(margin, 10), "below": below, "above": above, "p": p}
    return StrictVerdict.model_validate({"outcome": outcome, "text": f"By our stricter rule: {text}", **figures})


class VerdictArm(StrictModel):
    arm: str
    detector_digest: str
    seeds: list[int | None]


class CriterionResult(StrictModel):
    name: str
    criterion: Criterion
    outcome: Outcome
    text: str
    figures: dict[str, Any]


class Verdict(Conclusion):
    schema_version: Literal[1] = 1
    outcome: Overall
    summary: str
    name: str | None = None  # The question, if the study puts it in words.
    published: str | None = None  # The answer that a paper gave.
    baseline: VerdictArm
    candidate: VerdictArm
    via: list[VerdictArm] = []
    seeds: list[int] | None = None  # Set if the criteria use only some of the seeds.
    ranking: RankingDifference | None = None
    criteria: list[CriterionResult]
    strict: StrictVerdict | None = None  # For criteria that ask for a fall in clean FP.
    seed_floor: SeedSpread
    cautions: list[str]
    dataset: DatasetRecord
    protocol_digest: str
    criteria_digest: str
    study: StudyRecord | None

    @property
    def answer(self) -> str:
        return {"confirmed": "met", "not confirmed": "not met"}.get(self.outcome, self.outcome)

    def lines(self) -> list[str]:
        findings = [
            f"{each.name}, {each.outcome}: It asks that {each.criterion.asks}. {each.text}" for each in self.criteria
        ]
        source = f"study {self.study.name}, {self.study.digest[:12]}" if self.study else "the defaults"
        return [
            *([self.ranking.summary] if self.ranking else []),
            *findings,
            *([self.strict.text] if self.strict else []),
            *([self.seed_floor.text] if self.is_about_clean_fp else []),
            *self.cautions,
            f"Criteria: {source}.",
        ]

    @property
    def is_about_clean_fp(self) -> bool:
        return _regions(each.criterion for each in self.criteria) != []

    def in_full(self) -> list[str]:
        first, *others = self.lines()
        return [first, self.summary, *others] if self.ranking else super().in_full()


def _regions(criteria: Iterable[Criterion]) -> list[Region]:
    """Returns the regions in which the criteria look at clean FP."""
    return [each.region for each in criteria if hasattr(each, "region")]


def judge(
    baseline: ArmResults,
    candidate: ArmResults,
    criteria: Mapping[str, Criterion],
    study: StudyRecord | None,
    cautions: Sequence[str] = (),
    via: Sequence[ArmResults] = (),
    seeds: Sequence[int] | None = None,
    guards: Sequence[Sensitivity] = (),
) -> Verdict:
    """If `seeds` are given, the criteria use only those, and the other seeds only show how far seeds differ.

    `guards` are the study's other criteria on these arms' sensitivity. Our stricter rule uses them if `criteria` has
    none.
    """
    check_comparable(every := [baseline, *via, candidate])
    first, (old, *between, new) = baseline.results[0], (arm.on(seeds) for arm in every)
    tests = []
    for name, criterion in criteria.items():
        outcome, text, figures = criterion.test(old, new, between)
        tests.append(CriterionResult(name=name, criterion=criterion, outcome=outcome, text=text, figures=figures))
    overall, reason = _overall(tests)
    region, *_ = (regions := _regions(criteria.values())) or [PRIMARY_REGION]
    floor, cautions = seed_spread(every[0], every[-1], region), [*cautions]
    if regions and 0 < (cases := old.clean_cases(region)) < _FEW_CASES:
        cautions.append(f"With so few clean cases (n = {cases}), chance can meet the paper's criteria.")
    if not regions and any(len(arm.seeds) == 1 and arm.seeds != [None] for arm in (old, new)):
        cautions.append("An arm has only one seed, so the spread between its seeds is unknown.")
    if overall == "confirmed" and regions and floor.within:
        reason += ", but the arms differ by no more than seeds do"
    sides = [
        VerdictArm(arm=arm.name, detector_digest=arm.results[0].detector.digest, seeds=arm.seeds)
        for arm in (old, new, *between)
    ]
    return Verdict(
        outcome=overall,
        summary=f"{overall.capitalize()}: {new.name} against {old.name} on {first.dataset.label} {reason}.",
        baseline=sides[0],
        candidate=sides[1],
        via=sides[2:],
        seeds=[*seeds] if seeds else None,
        ranking=ranking_difference(old, new),
        criteria=tests,
        strict=_strict(old, new, tests, guards, [baseline, candidate]),
        seed_floor=floor,
        cautions=[*cautions, *(old.cautions if regions else [])],
        dataset=first.dataset,
        protocol_digest=first.protocol.digest,
        criteria_digest=digest({name: criterion.model_dump(exclude_none=True) for name, criterion in criteria.items()}),
        study=study,
    )


def _strict(
    baseline: ArmResults,
    candidate: ArmResults,
    tests: Sequence[CriterionResult],
    others: Sequence[Sensitivity],
    whole: Sequence[ArmResults],
) -> StrictVerdict | None:
    regions = [each.criterion.region for each in tests if isinstance(each.criterion, Ratio | Bootstrap)]
    if not regions:
        return None
    guards = [each.outcome for each in tests if isinstance(each.criterion, Sensitivity)]
    guards = guards or [each.test(baseline, candidate, ())[0] for each in others or [Sensitivity()]]
    return strict_verdict(
        baseline, candidate, regions[0], next((each for each in guards if each != "met"), "met"), whole
    )


def check_comparable(arms: Sequence[ArmResults]) -> None:
    first = arms[0]
    for arm in arms:
        keys = [result.comparison_key for result in (first.results[0], *arm.results)]
        for what, kinds in (
            ("data sets, or two revisions of one", {data for data, _ in keys}),
            ("protocols or folds", {protocol for _, protocol in keys}),
            ("slides", first.slide_lists | arm.slide_lists),
        ):
            if len(kinds) > 1:
                raise BadInput(f"{first.name} and {arm.name}: made on different {what}. Run both on the same.")


def _overall(tests: list[CriterionResult]) -> tuple[Overall, str]:
    def those(*outcomes: Outcome) -> str:
        return ", ".join(tested.name for tested in tests if tested.outcome in outcomes)

    if against := [tested.criterion.kind for tested in tests if tested.outcome == "contradicted"]:
        reasons = {"ranking": "ranks lower", "clear-space": "flags more clear-space tissue"}
        return "contradicted", reasons.get(
            against[0], "has more false positives on clean slides under the paper's rule"
        )
    if failed := those("not met"):
        return "not confirmed", f"does not meet: {failed}"
    if open_ := those("inconclusive", "undefined"):
        return "inconclusive", f"fails no criterion, but leaves open: {open_}"
    return "confirmed", "meets every criterion"
