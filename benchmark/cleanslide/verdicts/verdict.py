"""Holds a candidate against a baseline, and says what came out."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.remarks import forced_folds
from cleanslide.metrics.result import DatasetRecord, Result
from cleanslide.protocol import PRIMARY_REGION
from cleanslide.userfiles import Strict
from cleanslide.verdicts.arm import ArmResults, slides_of
from cleanslide.verdicts.criteria import Criterion
from cleanslide.verdicts.finding import Outcome
from cleanslide.verdicts.seed_floor import SeedFloor, seed_floor

FEW_CLEAN_CASES = 10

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
    criteria: list[Tested]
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
        return [*findings, self.seed_floor.text, *self.cautions, f"Criteria: {source}."]

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.lines()])


def judge(
    baseline: Sequence[Result],
    candidate: Sequence[Result],
    criteria: Mapping[str, Criterion],
    study: StudyRecord | None,
    cautions: Sequence[str] = (),
    via: Sequence[Sequence[Result]] = (),
    seeds: Sequence[int] | None = None,
) -> Verdict:
    """With `seeds`, the criteria go by those alone, and the others serve only for the seed floor."""
    every = [ArmResults(tuple(results)) for results in (baseline, *via, candidate)]
    check_same_terms([result for arm in every for result in arm.results])
    first, (old, *between, new) = baseline[0], (arm.on(seeds) for arm in every)
    tests = []
    for name, criterion in criteria.items():
        outcome, text, figures = criterion.test(old, new, between)
        tests.append(Tested(name=name, criterion=criterion, outcome=outcome, text=text, figures=figures))
    overall, reason = _overall(tests)
    region = next((c.region for c in criteria.values() if hasattr(c, "region")), PRIMARY_REGION)
    cases = len({slide.case for slide in old.slides if slide.clean and slide.regions[region].total})
    few = f"With so few clean cases ({cases}), intervals are too narrow and chance can confirm a difference."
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
        criteria=tests,
        seed_floor=floor,
        cautions=[
            *cautions,
            *([few] if 0 < cases < FEW_CLEAN_CASES else []),
            *forced_folds(first.slides, first.detector.output),
        ],
        dataset=first.dataset,
        protocol_digest=first.protocol.digest,
        criteria_digest=digest({name: criterion.model_dump(exclude_none=True) for name, criterion in criteria.items()}),
        study=study,
    )


def check_same_terms(results: Sequence[Result]) -> None:
    def roster(result: Result) -> list[tuple[str, str, str, bool]]:
        return [(slide.name, slide.case, slide.fold, slide.clean) for slide in slides_of(result)]

    first, *others = results
    for other in others:
        for what, same in (
            ("data sets, or two revisions of one", first.dataset.digest == other.dataset.digest),
            ("protocols or folds", first.protocol.digest == other.protocol.digest),
            ("slides", roster(first) == roster(other)),
        ):
            if not same:
                raise BadInput(f"{first.arm} and {other.arm}: made on different {what}. Run both on the same terms.")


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
