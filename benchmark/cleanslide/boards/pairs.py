"""What a page needs in order to show any two entries side by side."""

from itertools import permutations
from typing import Any

from cleanslide.boards.standings import Standings
from cleanslide.boards.tables import figure
from cleanslide.verdicts.tasks import AnyStudy

ALL_PAIRS_OF = 50  # Further entries are judged against the leader alone, or the page would grow with their square.


def side_by_side(standings: Standings, study: AnyStudy | None) -> dict[str, Any]:
    entries, view = standings.complete, standings.view
    if len(entries) < 2:
        return {}
    places = {*permutations(range(min(len(entries), ALL_PAIRS_OF)), 2)}
    places |= {pair for other in range(1, len(entries)) for pair in ((0, other), (other, 0))}
    cells = [
        {label: figure(entry.estimates[metric], intervals=True) for metric, label in view.headline.items()}
        | dict(view.pair_cells(entry))
        for entry in entries
    ]
    return {
        "names": [entry.name for entry in entries],
        "rows": [[label, *(each[label] for each in cells)] for label in cells[0]],
        "verdicts": {f"{a},{b}": view.pair_verdict(entries[a], entries[b], study) for a, b in sorted(places)},
        "limit": ALL_PAIRS_OF,
    }
