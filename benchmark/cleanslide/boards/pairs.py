"""Verdicts for a board, made again from the results: the study's own, and any entry's against any other's."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from typing import Any

from cleanslide.boards.collection import Collection
from cleanslide.boards.entries import CLEAN_FP, RANKED_BY, Entry
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import number
from cleanslide.boards.tables import HEADLINE, figure, sensitivity_at
from cleanslide.errors import BadInput
from cleanslide.protocol import PRIMARY_REGION
from cleanslide.verdicts.comparing import criteria_between, judge_in, named
from cleanslide.verdicts.study import Study
from cleanslide.verdicts.verdict import Verdict, judge

ALL_PAIRS_OF = 50  # Further entries are judged against the leader alone, or the page would grow with their square.


def study_verdicts(collection: Collection, standings: Standings) -> list[Verdict]:
    """Those whose arms are all here and complete."""
    arms, study = {entry.name: entry.arm for entry in standings.complete}, collection.study
    results, verdicts = [result for arm in arms.values() for result in arm.results], []
    for comparison in study.design.comparisons if study else ():
        with suppress(BadInput):
            if study and set(comparison.arms) <= arms.keys():
                verdicts.append(judge_in(study, comparison, results))
    asked = {(each.name, each.baseline.arm, each.candidate.arm) for each in verdicts}
    for old in collection.recorded:
        question, sides = (old.name, old.baseline.arm, old.candidate.arm), [old.baseline, *old.via, old.candidate]
        same_terms = (old.dataset.digest, old.protocol_digest) == standings.first.makings[:2]
        if same_terms and question not in asked and all(side.arm in arms for side in sides):
            asked.add(question)
            first, *via, last = (arms[side.arm] for side in sides)
            criteria = {tested.name: tested.criterion for tested in old.criteria}
            cautions = study.departures(*(arm.results for arm in (first, *via, last))) if study else []
            with suppress(BadInput):
                verdict = judge(first, last, criteria, old.study, cautions, via, old.seeds)
                verdicts.append(named(verdict, old.name, None))
    return verdicts


def side_by_side(standings: Standings, study: Study | None) -> dict[str, Any]:
    """What the page needs in order to show any two entries."""
    entries = standings.complete
    if len(entries) < 2:
        return {}
    places = {*permutations(range(min(len(entries), ALL_PAIRS_OF)), 2)}
    places |= {pair for other in range(1, len(entries)) for pair in ((0, other), (other, 0))}
    verdicts = {}
    for one, other in sorted(places):
        old, new = entries[one].arm, entries[other].arm
        cautions = study.departures(old.results, new.results) if study else []
        verdict = judge(old, new, criteria_between(study, old, new), study.record if study else None, cautions)
        verdicts[f"{one},{other}"] = [verdict.summary, *verdict.lines()]
    cells = [dict(_cells(entry)) for entry in entries]
    return {
        "names": [entry.name for entry in entries],
        "rows": [[label, *(each[label] for each in cells)] for label in cells[0]],
        "verdicts": verdicts,
        "limit": ALL_PAIRS_OF,
    }


def _cells(entry: Entry) -> Iterator[tuple[str, str]]:
    for metric, label in HEADLINE.items():
        yield label, figure(entry.estimates[metric], intervals=True)
    arm = entry.arm
    for fold in arm.folds:
        yield f"{HEADLINE[CLEAN_FP]}, fold {fold}", number(arm.rate(arm.clean_fp(PRIMARY_REGION), [fold]))
    for fold in arm.folds:
        yield f"{HEADLINE[RANKED_BY]}, fold {fold}", number(sensitivity_at(entry, {fold: 0.05}, arm.types))
