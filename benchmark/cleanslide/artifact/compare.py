"""Picks the criteria for a comparison, makes a study's verdicts, and sums them up in tables."""

from collections.abc import Sequence
from contextlib import suppress

from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.pairwise import Bootstrap, Criterion, NotHigher, Ratio, Sensitivity, default_criteria
from cleanslide.artifact.criteria.ranking import ClearSpace, Ranking
from cleanslide.artifact.criteria.verdict import CriterionResult, Verdict, judge
from cleanslide.artifact.result import Result
from cleanslide.artifact.study import ArtifactStudy, Comparison
from cleanslide.errors import BadInput
from cleanslide.reports.collection import Collection
from cleanslide.reports.standings import BoardEntry, Standings
from cleanslide.results.study import Published
from cleanslide.results.table import UNDEFINED, Table


def criteria_between(study: ArtifactStudy, old: ArmResults, new: ArmResults) -> dict[str, Criterion]:
    """Returns the study's criteria for these two arms or, if it has none, all that it has for pairs on such data."""
    own, here, elsewhere, test_on = dict[str, Criterion](), set[str](), set[str](), study.test_of(old.results[0])
    for each in study.comparisons:
        own |= study.criteria_of(each) if each.arms == [old.name, new.name] else {}
        (here if study.arms[each.baseline].test_on == test_on else elsewhere).update(study.criteria_of(each))
    general: dict[str, Criterion] = {
        name: criterion
        for name, criterion in study.criteria.items()
        if isinstance(criterion, Ranking | ClearSpace | Ratio | NotHigher | Sensitivity | Bootstrap)
        and name not in elsewhere - here
    }
    return own or general or default_criteria(old, new)


def judge_in(study: ArtifactStudy, comparison: Comparison, results: Sequence[Result]) -> Verdict:
    """Makes one of a study's comparisons, from the results of all its arms."""
    old, *via, new = arms = [ArmResults(tuple(r for r in results if r.arm == name)) for name in comparison.arms]
    criteria = study.criteria_of(comparison) or default_criteria(old, new)
    cautions = study.seed_cautions(*(arm.results for arm in arms))
    alike = [each for each in study.comparisons if each.arms == [old.name, new.name]]
    guards = [c for each in alike for c in study.criteria_of(each).values() if isinstance(c, Sensitivity)]
    verdict = judge(old, new, criteria, study.record, cautions, via, comparison.seeds, guards)
    return named(verdict, comparison.name, comparison.published)


def named(verdict: Verdict, name: str | None, published: str | None) -> Verdict:
    if not name:
        return verdict
    seeds = f", seed {', '.join(map(str, verdict.seeds))}" if verdict.seeds else ""
    arms = f"{verdict.candidate.arm} against {verdict.baseline.arm}{seeds}, on {verdict.dataset.label}"
    summary = f"{name} {verdict.answer.capitalize()}: {arms}."
    return verdict.model_copy(update={"name": name, "published": published, "summary": summary})


def study_verdicts(collection: Collection, standings: Standings[Result]) -> tuple[list[Verdict], list[str]]:
    """Makes a board's verdicts again from its results. Also returns a note on each that lacks one of its arms."""
    arms = {entry.name: entry.derived(arm_of) for entry in standings.complete}
    study = collection.study if isinstance(collection.study, ArtifactStudy) else None
    results, verdicts, unjudged = [result for arm in arms.values() for result in arm.results], [], []
    for comparison in study.comparisons if study else ():
        if study and any(entry.first.arm in comparison.arms for entry in standings.entries):
            try:
                if lacking := [name for name in comparison.arms if name not in arms]:
                    raise BadInput(f"There is no single complete result of {', '.join(lacking)}.")
                verdicts.append(judge_in(study, comparison, results))
            except BadInput as error:
                question = comparison.name or f"{comparison.candidate} against {comparison.baseline}."
                unjudged.append(f"Not judged: {question} {error}")
    asked = {(each.name, each.baseline.arm, each.candidate.arm) for each in verdicts}
    for old in collection.recorded:
        key, sides = (old.name, old.baseline.arm, old.candidate.arm), [old.baseline, *old.via, old.candidate]
        comparable = (old.dataset.digest, old.protocol_digest) == standings.first.comparison_key
        if comparable and key not in asked and all(side.arm in arms for side in sides):
            asked.add(key)
            first, *via, last = (arms[side.arm] for side in sides)
            criteria = {tested.name: tested.criterion for tested in old.criteria}
            cautions = study.seed_cautions(*(arm.results for arm in (first, *via, last))) if study else []
            with suppress(BadInput):
                verdicts.append(
                    named(judge(first, last, criteria, old.study, cautions, via, old.seeds), old.name, None)
                )
    return verdicts, unjudged


def arm_of(entry: BoardEntry[Result]) -> ArmResults:
    return ArmResults(tuple(each.result for each in entry.stored))


def questions(verdicts: Sequence[Verdict], every: bool = False) -> Table | None:
    """Returns a table of the named verdicts, or of `every` verdict."""
    chosen = [verdict for verdict in verdicts if verdict.name or every]
    columns = {
        "Question": [each.name or f"{each.candidate.arm} against {each.baseline.arm}" for each in chosen],
        "Result": ["; ".join(_brief(tested, len(each.criteria) > 1) for tested in each.criteria) for each in chosen],
        "Outcome": [each.answer if each.name else each.outcome for each in chosen],
        "By our stricter rule": [each.strict.outcome if each.strict else "" for each in chosen],
        "Published": [each.published or "" for each in chosen],
    }
    kept = {title: cells for title, cells in columns.items() if any(cells)}
    rows = [[cell or UNDEFINED for cell in row] for row in zip(*kept.values(), strict=True)]
    return Table("Criteria and outcomes", [*kept], rows) if rows else None


def _brief(tested: CriterionResult, named: bool) -> str:
    figures = (tested.criterion.brief(tested.figures) if tested.figures else "") or UNDEFINED
    return f"{tested.name} {figures}" if named else figures


def beside_published(results: Sequence[Result], published: Published | None) -> Table | None:
    rows = []
    for theirs in published.results if published else ():
        ours = next((each for each in results if (each.arm, each.seed) == (theirs.arm, theirs.seed)), None)
        for name, value in theirs.metrics.items() if ours else ():
            found = ours and ours.metrics.by_name().get(name)
            here = f"{found.value:.4f}" if found and found.value is not None else UNDEFINED
            rows.append([theirs.arm, str(theirs.seed), name, here, f"{value:.4f}"])
    if not published or not rows:
        return None
    return Table(f"Beside {published.source}", ["Arm", "Seed", "Metric", "Result", "Published"], rows)


def compare_arms(baseline: list[Result], candidate: list[Result], study: ArtifactStudy | None) -> Verdict:
    return judge_pair(ArmResults(tuple(baseline)), ArmResults(tuple(candidate)), study)


def judge_pair(old: ArmResults, new: ArmResults, study: ArtifactStudy | None) -> Verdict:
    if study is None:
        return judge(old, new, default_criteria(old, new), None)
    return judge(
        old, new, criteria_between(study, old, new), study.record, study.seed_cautions(old.results, new.results)
    )
