"""The tables that only the artifact track has."""

from collections.abc import Sequence
from statistics import fmean

from cleanslide.boards.entries import Entry
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import UNDEFINED, Table, number
from cleanslide.boards.tables import declared
from cleanslide.metrics.curves import mask_point, mean_sensitivity_at
from cleanslide.metrics.measures import artifact_types
from cleanslide.metrics.result import Result
from cleanslide.protocol import PRIMARY_REGION

RANKED_BY = "mean_sensitivity_at_5pct_fp"
CLEAN_FP = f"clean_fp.{PRIMARY_REGION}"
HEADLINE = {RANKED_BY: "Sensitivity at 5% FP", CLEAN_FP: "Clean FP", "auroc": "AUROC", "f1": "F1"}
BY_TYPE = {
    "sensitivity_at_5pct_fp": "Sensitivity at 5% FP",
    "sensitivity": "Sensitivity under the threshold rule",
    "auroc_by_class": "AUROC",
}


def tables(standings: Standings[Result]) -> list[Table]:
    types, entries = artifact_types(standings.first.slides), standings.complete
    found = [_at_masks(entries, types)]
    for metric, title in BY_TYPE.items() if types else ():
        rows = [[each.name, *(number(each.value(f"{metric}.{name}")) for name in types)] for each in entries]
        found.append(Table(title, ["Arm", *types], rows))
    return [*found, _makings(standings.entries)]


def mask_points(entries: Sequence[Entry[Result]], types: Sequence[str]) -> dict[Entry, tuple[dict[str, float], float]]:
    points = {each: [mask_point(s.result.slides, types) for s in each.stored] for each in entries if each.is_mask}
    return {
        each: ({fold: fmean(rates[fold] for rates, _ in seeds) for fold in seeds[0][0]}, fmean(s for _, s in seeds))
        for each, seeds in points.items()
        if all(rates and rates.keys() == seeds[0][0].keys() for rates, _ in seeds)
    }


def sensitivity_at(entry: Entry[Result], rates: dict[str, float], types: Sequence[str]) -> float:
    return fmean(mean_sensitivity_at(rates, curves, types) for curves in entry.curves)


def _at_masks(entries: Sequence[Entry[Result]], types: Sequence[str]) -> Table:
    points = mask_points(entries, types)
    rows = [
        ["Its FP", *(number(fmean(rates.values())) for rates, _ in points.values())],
        ["Its own sensitivity", *(number(own) for _, own in points.values())],
        *(
            [each.name, *(number(sensitivity_at(each, rates, types)) for rates, _ in points.values())]
            for each in entries
            if points and not each.is_mask
        ),
    ]
    note = "A mask has one operating point. Each score map is cut to that mask's FP on all slides, fold by fold."
    return Table(
        "Sensitivity at each mask's FP", ["Mask", *(each.name for each in points)], rows if points else [], note
    )


def pool_name(entry: Entry[Result]) -> str:
    how = {"colour": " (ink by colour)", "reviewed": " (ink reviewed)", None: ""}
    return entry.first.pool.name + how[entry.first.pool.ink]


def _makings(entries: Sequence[Entry[Result]]) -> Table:
    rows = []
    for entry in entries:
        whole, detector = entry.first.pool.whole, entry.first.detector
        pool = [str(whole.patches), number(whole.clear_space)] if whole else [UNDEFINED] * 2
        rows.append([entry.name, entry.seeds or UNDEFINED, detector.label, pool_name(entry), *pool, declared(entry)])
    header = ["Arm", "Seeds", "Detector", "Pool", "Patches", "Clear space", "Training data"]
    return Table("Detectors and pools", header, rows)
