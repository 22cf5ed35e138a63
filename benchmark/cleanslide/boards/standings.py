"""The entries that were made on the same terms, in order of merit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cleanslide.boards.entries import RANKED_BY, Entry, Stored
from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.measures import LEVEL
from cleanslide.metrics.result import Result
from cleanslide.verdicts.arm import roster_of

RANK_RESAMPLES = 1000


@dataclass(frozen=True)
class Rank:
    place: int  # Equal figures share one.
    interval: tuple[int, int] | None  # None with one case, which cannot be resampled.
    tied_with: list[int]  # The places of the others that the paired resamples cannot tell it from.


@dataclass(frozen=True)
class Standings:
    entries: list[Entry]  # The ranked ones first.
    ranks: dict[Entry, Rank]

    @property
    def first(self) -> Result:
        """One that stands for the terms."""
        return next((entry for entry in self.entries if not entry.gap), self.entries[0]).first

    @property
    def complete(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.gap]


def standings_of(stored: Sequence[Stored], verified: Collection[str] = ()) -> Standings:
    """Of results that share their data set's and protocol's digests."""
    entries = [*_entries(stored, verified)]
    ranked = [entry for entry in entries if not entry.gap and entry.value(RANKED_BY) is not None]
    ranks = dict(zip(ranked, _ranks(ranked), strict=True))
    entries.sort(key=lambda entry: (bool(entry.gap), ranks[entry].place if entry in ranks else np.inf, entry.name))
    return Standings(entries, ranks)


def _entries(stored: Sequence[Stored], verified: Collection[str]) -> Iterator[Entry]:
    arms: dict[tuple[str, str], dict[int | None, Stored]] = defaultdict(dict)
    for each in stored:
        result = each.result
        twin = arms[result.arm, digest(result.makings, result.pool.name)].setdefault(result.seed, each)
        if twin is not each and twin.result.slides != result.slides:
            raise BadInput(
                f"{twin.folder} and {each.folder}: each hold a result of {result.arm} with the seed {result.seed}, "
                "and the two differ. Keep one."
            )
    rosters = {each.sha256: roster_of(each.result) for each in stored}
    counted = Counter(rosters[each.sha256] for each in stored if not each.result.gap())
    usual = max(counted, key=lambda roster: (counted[roster], roster), default=None)
    forms = Counter(name for name, _ in arms)
    for (name, makings), by_seed in sorted(arms.items()):
        seeds = sorted(by_seed.values(), key=lambda each: each.result.seed or 0)
        gap = next(filter(None, (each.result.gap() for each in seeds)), None)
        if not gap and any(rosters[each.sha256] != usual for each in seeds):
            gap = "its slides, cases or labels are not those of the other results."
        label = name if forms[name] == 1 else f"{name} ({makings[:6]})"
        yield Entry(label, seeds, gap, all(each.sha256 in verified for each in seeds))


def _merit(entry: Entry) -> np.ndarray:
    """The mean over seeds, then the resamples. These take the seeds in turn, so that a lucky seed breaks no tie."""
    seeds = np.array([each.metrics[RANKED_BY].values[: 1 + RANK_RESAMPLES] for each in entry.stored])
    columns = np.arange(1, seeds.shape[1])
    return np.r_[seeds[:, 0].mean(), seeds[columns % len(seeds), columns]]


def _ranks(entries: Sequence[Entry]) -> Iterator[Rank]:
    if not entries:
        return
    values = np.round([_merit(entry) for entry in entries], 9)  # So that equal figures are equal on every processor.
    values = values[:, ~np.isnan(values).any(axis=0)]
    places = np.array([1 + (values > own).sum(axis=0) for own in values])
    tail = (1 - LEVEL) / 2
    for index, own in enumerate(values):
        ahead, behind = ((side[:, 1:]).mean(axis=1) for side in (own > values, own < values))
        resampled = entries[index].resampled(RANKED_BY).cases > 1 and values.shape[1] > 1
        alike = (np.maximum(ahead, behind) < 1 - tail) if resampled else own[0] == values[:, 0]
        low, high = np.quantile(places[index], [tail, 1 - tail], method="inverted_cdf").tolist()
        place, others = int(places[index, 0]), places[alike & (np.arange(len(values)) != index), 0]
        yield Rank(place, (min(low, place), max(high, place)) if resampled else None, sorted(set(others.tolist())))
