"""A leaderboard's tables and remarks, which every format shows alike."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from cleanslide.boards.entries import CLEAN_FP, RANKED_BY, Entry
from cleanslide.boards.standings import Rank, Standings
from cleanslide.boards.table import UNDEFINED, Table, number
from cleanslide.metrics.curves import mask_point, mean_sensitivity_at
from cleanslide.metrics.measures import FEW_CASES, Estimate, artifact_types
from cleanslide.verdicts.study import Published

HEADLINE = {RANKED_BY: "Sensitivity at 5% FP", CLEAN_FP: "Clean FP", "auroc": "AUROC", "f1": "F1"}
BY_TYPE = {
    "sensitivity_at_5pct_fp": "Sensitivity at 5% FP",
    "sensitivity": "Sensitivity under the threshold rule",
    "auroc_by_class": "AUROC",
}
ORIGINS = {
    "synthetic": "These slides are synthetic. The figures do not show how a detector does on real tissue.",
    "injected": "The artifacts on these slides are injected, not real.",
}
HOW_RANKED = (
    "Ranked by sensitivity at 5% false positives, averaged over artifact types. Clean FP, the paper's endpoint, is the "
    "share of the entropy region that the threshold rule flags on clean slides: lower is better. Brackets hold 95% "
    "intervals from resampling cases. Rows are tied when the paired resamples cannot tell them apart."
)


def between(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{number(low)} to {number(high)}"


def figure(estimate: Estimate | None, intervals: bool = False) -> str:
    if estimate is None or estimate.value is None:
        return UNDEFINED
    bounds = between(estimate.low, estimate.high) if intervals else ""
    return number(estimate.value) + (f" ({bounds})" if bounds else "")


def rank_interval(rank: Rank | None) -> str:
    return "{} to {}".format(*rank.interval) if rank and rank.interval and len({*rank.interval}) > 1 else ""


def ties(rank: Rank | None) -> str:
    runs = [
        [place for _, place in run]
        for _, run in groupby(enumerate(rank.tied_with if rank else ()), lambda p: p[1] - p[0])
    ]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def headline(standings: Standings, in_full: bool = True) -> Table:
    rows = []
    for entry in standings.entries:
        rank = standings.ranks.get(entry)
        place = str(rank.place) + (f" ({rank_interval(rank)})" if rank_interval(rank) else "") if rank else UNDEFINED
        figures = [UNDEFINED if entry.gap else figure(entry.estimates[name], in_full) for name in HEADLINE]
        rows.append([place, entry.name, *figures, ties(rank) or UNDEFINED, *([", ".join(entry.status)] * in_full)])
    header = ["Rank", "Arm", *HEADLINE.values(), "Tied with", *(["Status"] * in_full)]
    return Table(f"Results on {standings.first.dataset.label}", header, rows, HOW_RANKED)


def details(standings: Standings) -> list[Table]:
    types, entries = artifact_types(standings.first.slides), standings.complete
    tables = [_seeds(entries), _at_masks(entries, types)]
    for metric, title in BY_TYPE.items() if types else ():
        rows = [[each.name, *(number(each.value(f"{metric}.{name}")) for name in types)] for each in entries]
        tables.append(Table(title, ["Arm", *types], rows))
    return [table for table in (*tables, _makings(standings.entries)) if table.rows]


def _seeds(entries: Sequence[Entry]) -> Table:
    rows = [
        [each.name, each.seeds, *(between(*each.spread(name) or (None, None)) or UNDEFINED for name in HEADLINE)]
        for each in entries
        if len(each.stored) > 1
    ]
    return Table("Spread over seeds", ["Arm", "Seeds", *HEADLINE.values()], rows, "Other tables give the seeds' mean.")


def mask_points(entries: Sequence[Entry], types: Sequence[str]) -> dict[Entry, tuple[dict[str, float], float]]:
    points = {each: [mask_point(s.result.slides, types) for s in each.stored] for each in entries if each.is_mask}
    return {
        each: ({fold: fmean(rates[fold] for rates, _ in seeds) for fold in seeds[0][0]}, fmean(s for _, s in seeds))
        for each, seeds in points.items()
        if all(rates and rates.keys() == seeds[0][0].keys() for rates, _ in seeds)
    }


def sensitivity_at(entry: Entry, rates: dict[str, float], types: Sequence[str]) -> float:
    return fmean(mean_sensitivity_at(rates, curves, types) for curves in entry.curves)


def _at_masks(entries: Sequence[Entry], types: Sequence[str]) -> Table:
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


def pool_name(entry: Entry) -> str:
    how = {"colour": " (ink by colour)", "reviewed": " (ink reviewed)", None: ""}
    return entry.first.pool.name + how[entry.first.pool.ink]


def _makings(entries: Sequence[Entry]) -> Table:
    rows = []
    for entry in entries:
        whole, detector = entry.first.pool.whole, entry.first.detector
        pool = [str(whole.patches), number(whole.clear_space)] if whole else [UNDEFINED] * 2
        declared = ", ".join(detector.training_data) or "none declared"
        rows.append([entry.name, entry.seeds or UNDEFINED, detector.label, pool_name(entry), *pool, declared])
    header = ["Arm", "Seeds", "Detector", "Pool", "Patches", "Clear space", "Training data"]
    return Table("Detectors and pools", header, rows)


def published_table(published: Published | None) -> Table | None:
    if not published or not published.results:
        return None
    metrics = list(dict.fromkeys(name for result in published.results for name in result.metrics))
    rows = [
        [
            each.arm,
            UNDEFINED if each.seed is None else str(each.seed),
            *(f"{each.metrics.get(name, UNDEFINED)}" for name in metrics),
        ]
        for each in published.results
    ]
    note = f"From {published.source}. These figures were not made by cleanslide, and have no rank."
    return Table("Published, and not reproduced", ["Arm", "Seed", *metrics], rows, note)


def terms(standings: Standings) -> str:
    first = standings.first
    fit_on = next((each.first.pool.dataset for each in standings.entries if each.first.pool.dataset), None)
    design = f"Fitted on {fit_on.label}" if fit_on else f"Folds: {len({slide.fold for slide in first.slides})}"
    return (
        f"Slides: {len(first.slides)}. Clean slides: {sum(slide.clean for slide in first.slides)}. {design}. "
        f"Data set {first.dataset.digest[:12]}, protocol {first.protocol.digest[:12]}."
    )


def remarks(standings: Standings) -> list[str]:
    """Each entry's notes and any reason for having no rank. What all entries share is said once."""
    notes = {entry: [note for each in entry.stored for note in each.result.notes] for entry in standings.entries}
    shared = [note for note in standings.first.notes if all(note in own for own in notes.values())]
    having: dict[str, list[str]] = {}
    for entry, own in notes.items():
        for note in dict.fromkeys(note for note in own if note not in shared):
            having.setdefault(note, []).append(entry.name)
    found = [*_too_few(standings), *shared, *(f"{', '.join(names)}: {note}" for note, names in having.items())]
    for entry in standings.entries:
        if entry.gap:
            found.append(f"{entry.name} is incomplete, and has no rank: {entry.gap}")
        elif entry.is_mask:
            found.append(f"{entry.name} is a mask, with one operating point, and has no rank among score maps.")
        if entry.overlap:
            found.append(f"{entry.name} is development tier: it was trained on {', '.join(entry.overlap)}.")
    return found


def _too_few(standings: Standings) -> list[str]:
    few = []
    for metric, what in ((CLEAN_FP, "clean FP"), (RANKED_BY, "sensitivity and ranks")):
        cases = max((entry.resampled(metric).cases for entry in standings.complete[:1]), default=0)
        few += [f"{what}, n = {cases}"] if 0 < cases < FEW_CASES else []
    return [f"With under {FEW_CASES} cases, intervals are too narrow to mean 95%: {'; '.join(few)}."] if few else []
