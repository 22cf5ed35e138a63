"""Holds a candidate against a baseline, and says what came out."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.envelope import DatasetRecord
from cleanslide.metrics.measures import FEW_CASES
from cleanslide.protocol import PRIMARY_REGION
from cleanslide.userfiles import Strict
from cleanslide.verdicts.arm import ArmResults
from cleanslide.verdicts.criteria import Bootstrap, Criterion, Ratio, Sensitivity
from cleanslide.verdicts.finding import Outcome
from cleanslide.verdicts.seed_floor import SeedFloor, seed_floor
from cleanslide.verdicts.strict import StrictVerdict, strict_verdict

Overall = Literal["confirmed", "not confirmed", "contradicted", "inconclusive"]


class StudyRecord(Strict):
    name: str
    digest: str  # SHA-256 of the study's file.


class Side(Strict):
    arm: str
    detector_digest: str
    seeds: list[int | None]


class Tested(Strict):
    name: str
    criterion: Criterion
    outcome: Outcome
    text: str
    figures: dict[str, Any]


class Verdict(Strict):
    schema_version: Literal[1] = 1
    outcome: Overall
    summary: str
    name: str | None = None  # The question, where a study asks it in words,
    published: str | None = None  # and the answer that a paper gave.
    baseline: Side
    candidate: Side
    via: list[Side] = []
    seeds: list[int] | None = None  # Where the criteria go by only some.
    criteria: list[Tested]
    strict: StrictVerdict | None = None  # For criteria that ask for a fall in clean FP.
    seed_floor: SeedFloor
    cautions: list[str]
    dataset: DatasetRecord
    protocol_digest: str
    criteria_digest: str
    study: StudyRecord | None

    @property
    def answer(self) -> str:
        return {"confirmed": "met", "not confirmed": "not met"}.get(self.outcome, self.outcome)

    def lines(self) -> list[str]:
        """What stands under the summary."""
        findings = [f"{tested.name}, {tested.outcome}: {tested.text}" for tested in self.criteria]
        source = f"study {self.study.name}, {self.study.digest[:12]}" if self.study else "the defaults"
        return [
            *findings,
            *([self.strict.text] if self.strict else []),
            self.seed_floor.text,
            *self.cautions,
            f"Criteria: {source}.",
        ]

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.lines()])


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
    """With `seeds`, the criteria go by those alone, and the others only show how far seeds differ.

    `guards` are what the study asks of these arms elsewhere, for our stricter rule where `criteria` have none.
    """
    check_same_terms(every := [baseline, *via, candidate])
    first, (old, *between, new) = baseline.results[0], (arm.on(seeds) for arm in every)
    tests = []
    for name, criterion in criteria.items():
        outcome, text, figures = criterion.test(old, new, between)
        tests.append(Tested(name=name, criterion=criterion, outcome=outcome, text=text, figures=figures))
    overall, reason = _overall(tests)
    region = next((c.region for c in criteria.values() if hasattr(c, "region")), PRIMARY_REGION)
    cases = old.clean_cases(region)
    few = f"With so few clean cases (n = {cases}), intervals are too narrow and chance can confirm a difference."
    floor = seed_floor(every[0], every[-1], region)
    if overall == "confirmed" and floor.within:
        reason += ", but the arms differ by no more than seeds do"
    sides = [
        Side(arm=arm.name, detector_digest=arm.results[0].detector.digest, seeds=arm.seeds)
        for arm in (old, new, *between)
    ]
    return Verdict(
        outcome=overall,
        summary=f"{overall.capitalize()}: {new.name} against {old.name} on {first.dataset.label} {reason}.",
        baseline=sides[0],
        candidate=sides[1],
        via=sides[2:],
        seeds=[*seeds] if seeds else None,
        criteria=tests,
        strict=_strict(old, new, tests, guards, [baseline, candidate]),
        seed_floor=floor,
        cautions=[
            *cautions,
            *([few] if 0 < cases < FEW_CASES else []),
            *old.cautions,
        ],
        dataset=first.dataset,
        protocol_digest=first.protocol.digest,
        criteria_digest=digest({name: criterion.model_dump(exclude_none=True) for name, criterion in criteria.items()}),
        study=study,
    )


def _strict(
    baseline: ArmResults,
    candidate: ArmResults,
    tests: Sequence[Tested],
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


def check_same_terms(arms: Sequence[ArmResults]) -> None:
    first = arms[0]
    for arm in arms:
        terms = [(result.dataset.digest, result.protocol.digest) for result in (first.results[0], *arm.results)]
        for what, kinds in (
            ("data sets, or two revisions of one", {data for data, _ in terms}),
            ("protocols or folds", {protocol for _, protocol in terms}),
            ("slides", first.rosters | arm.rosters),
        ):
            if len(kinds) > 1:
                raise BadInput(f"{first.name} and {arm.name}: made on different {what}. Run both on the same terms.")


def _overall(tests: list[Tested]) -> tuple[Overall, str]:
    def those(*outcomes: Outcome) -> str:
        return ", ".join(tested.name for tested in tests if tested.outcome in outcomes)

    if those("contradicted"):
        return "contradicted", "has more false positives on clean slides"
    if failed := those("not met"):
        return "not confirmed", f"does not meet: {failed}"
    if open_ := those("inconclusive", "undefined"):
        return "inconclusive", f"fails no criterion, but leaves open: {open_}"
    return "confirmed", "meets every criterion"
