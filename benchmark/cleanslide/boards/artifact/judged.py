"""A study's verdicts, made again from the results on its board."""

from contextlib import suppress

from cleanslide.boards.collection import Collection
from cleanslide.boards.standings import Standings
from cleanslide.errors import BadInput
from cleanslide.metrics.result import Result
from cleanslide.verdicts.comparing import judge_in, named
from cleanslide.verdicts.study import Study
from cleanslide.verdicts.verdict import Verdict, judge


def study_verdicts(collection: Collection, standings: Standings[Result]) -> tuple[list[Verdict], list[str]]:
    """And a remark on each that has one of its arms here, but cannot be made."""
    arms = {entry.name: entry.arm for entry in standings.complete}
    study = collection.study if isinstance(collection.study, Study) else None
    results, verdicts, unjudged = [result for arm in arms.values() for result in arm.results], [], []
    for comparison in study.design.comparisons if study else ():
        if study and any(entry.first.arm in comparison.arms for entry in standings.entries):
            try:
                if lacking := [name for name in comparison.arms if name not in arms]:
                    raise BadInput(f"There is no one complete result of {', '.join(lacking)}.")
                verdicts.append(judge_in(study, comparison, results))
            except BadInput as error:
                question = comparison.name or f"{comparison.candidate} against {comparison.baseline}."
                unjudged.append(f"Not judged: {question} {error}")
    asked = {(each.name, each.baseline.arm, each.candidate.arm) for each in verdicts}
    for old in collection.recorded:
        key, sides = (old.name, old.baseline.arm, old.candidate.arm), [old.baseline, *old.via, old.candidate]
        same_terms = (old.dataset.digest, old.protocol_digest) == standings.first.makings[:2]
        if same_terms and key not in asked and all(side.arm in arms for side in sides):
            asked.add(key)
            first, *via, last = (arms[side.arm] for side in sides)
            criteria = {tested.name: tested.criterion for tested in old.criteria}
            cautions = study.departures(*(arm.results for arm in (first, *via, last))) if study else []
            with suppress(BadInput):
                verdict = judge(first, last, criteria, old.study, cautions, via, old.seeds)
                verdicts.append(named(verdict, old.name, None))
    return verdicts, unjudged
