"""A leaderboard's tables and remarks, which every format shows alike."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from cleanslide.reports.standings import BoardEntry, Rank, Standings
from cleanslide.results.bootstrap import Estimate
from cleanslide.results.study import Published
from cleanslide.results.table import UNDEFINED, Table, number

ORIGINS = {
    "synthetic": "These slides are synthetic. The figures do not show how a detector does on real tissue.",
    "injected": "The artifacts on these slides are injected, not real.",
}
_MODEL_LABELLED = "The annotations are model-labelled: a model made them, so some artifacts are missed or misnamed."
_INTERVALS = (
    "Brackets hold 95% intervals from resampling cases. Rows are tied when the paired resamples cannot tell them apart."
)


def how_ranked(standings: Standings) -> str:
    return f"{standings.view.how_ranked(standings)} {_INTERVALS}"


def declared(entry: BoardEntry) -> str:
    return ", ".join(entry.first.detector.training_data) or "none declared"


def between(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{number(low)} to {number(high)}"


def figure(estimate: Estimate | None, intervals: bool = False) -> str:
    if estimate is None or estimate.value is None:
        return UNDEFINED
    bounds = between(estimate.low, estimate.high) if intervals else ""
    return number(estimate.value) + (f" ({bounds})" if bounds else "")


def rank_interval(rank: Rank | None) -> str:
    return "{} to {}".format(*rank.interval) if rank and rank.interval and len({*rank.interval}) > 1 else ""


def place(rank: Rank | None) -> str:
    return str(rank.place) + (f" ({rank_interval(rank)})" if rank_interval(rank) else "") if rank else UNDEFINED


def ties(rank: Rank | None) -> str:
    runs = [
        [place for _, place in run]
        for _, run in groupby(enumerate(rank.tied_with if rank else ()), lambda p: p[1] - p[0])
    ]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def headline(standings: Standings, in_full: bool = True) -> Table:
    rows, metrics = [], standings.columns
    for entry in standings.entries:
        rank = standings.ranks.get(entry)
        figures = [UNDEFINED if entry.incomplete else figure(entry.estimates[name], in_full) for name in metrics]
        rows.append(
            [place(rank), entry.name, *figures, ties(rank) or UNDEFINED, *([", ".join(entry.status)] * in_full)]
        )
    header = ["Rank", "Arm", *metrics.values(), "Tied with", *(["Status"] * in_full)]
    return Table(f"Results on {standings.title}", header, rows, how_ranked(standings))


def details(standings: Standings) -> list[Table]:
    found = [table for table in (_seeds(standings), *standings.view.details(standings)) if table.rows]
    return [marked(table, standings) for table in found]


def marked(table: Table, standings: Standings) -> Table:
    """A table may be copied on its own, so each says if the annotations are a model's."""
    if not standings.first.dataset.model_labelled:
        return table
    return replace(table, note=f"{table.note} The annotations are model-labelled.".strip())


def _seeds(standings: Standings) -> Table:
    metrics = standings.columns
    rows = [
        [each.name, each.seeds, *(between(*each.spread(name) or (None, None)) or UNDEFINED for name in metrics)]
        for each in standings.complete
        if len(each.stored) > 1
    ]
    return Table("Spread over seeds", ["Arm", "Seeds", *metrics.values()], rows, "Other tables give the seeds' mean.")


def published_table(published: Published | None, part: Mapping[str, object] | None = None) -> Table | None:
    """If `part` holds a result's traits, only the rows of that result's experiment are kept."""
    results = (
        [r for r in published.results if part is None or r.experiment == part.get("experiment")] if published else []
    )
    if not published or not results:
        return None
    metrics = list(dict.fromkeys(name for result in results for name in result.metrics))
    rows = [
        [
            each.arm + (f", experiment {each.experiment}" if each.experiment else ""),
            UNDEFINED if each.seed is None else str(each.seed),
            *(f"{each.metrics.get(name, UNDEFINED)}" for name in metrics),
        ]
        for each in results
    ]
    note = f"From {published.source}. These figures were not made by cleanslide, and have no rank."
    return Table("Published, and not reproduced", ["Arm", "Seed", *metrics], rows, note)


def setup_line(standings: Standings) -> str:
    first = standings.first
    digests = f"Data set {first.dataset.digest[:12]}, {first.protocol.label} {first.protocol.digest[:12]}."
    return f"{standings.view.design(standings)} {digests}"


def remarks(standings: Standings) -> list[str]:
    """Returns each entry's notes, and any reason why it has no rank. A note that all entries share is given once."""
    notes = {entry: [note for each in entry.stored for note in each.result.notes] for entry in standings.entries}
    shared = [note for note in standings.first.notes if all(note in own for own in notes.values())]
    having: dict[str, list[str]] = {}
    for entry, own in notes.items():
        for note in dict.fromkeys(note for note in own if note not in shared):
            having.setdefault(note, []).append(entry.name)
    found = [*[_MODEL_LABELLED] * standings.first.dataset.model_labelled, *standings.view.remarks(standings), *shared]
    found += [f"{', '.join(names)}: {note}" for note, names in having.items()]
    for entry in standings.entries:
        if entry.incomplete:
            found.append(f"{entry.name} is incomplete, and has no rank: {entry.incomplete}")
        elif entry.is_mask:
            found.append(f"{entry.name} is a mask, with one operating point, and has no rank among score maps.")
        elif entry.unranked:
            found.append(f"{entry.name} has no overall rank: {entry.unranked[1]}.")
        if entry.first.detector.cross_validated:
            found.append(f"{entry.name} is declared to be cross-validated outside cleanslide, which cannot check that.")
        if entry.fixed_seeds:
            found.append(f"{entry.name} has the seeds {entry.seeds}, and the study fixes {entry.fixed_seeds}.")
        if entry.overlap:
            found.append(f"{entry.name} is development tier: it was trained or designed on {', '.join(entry.overlap)}.")
    return found + standings.notes
