"""The entries that were made on the same terms, in order of merit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from cleanslide.boards.entries import Entry, R, Stored
from cleanslide.boards.view import View
from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.envelope import Ground
from cleanslide.metrics.measures import LEVEL, Resampled
from cleanslide.verdicts.tasks import AnyStudy

RANK_RESAMPLES = 1000


@dataclass(frozen=True)
class Rank:
    place: int  # Equal figures share one.
    interval: tuple[int, int] | None  # None with one case, which cannot be resampled.
    tied_with: list[int]  # The places of the others that the paired resamples cannot tell it from.


@dataclass(frozen=True)
class Standings(Generic[R]):
    entries: list[Entry[R]]  # The ranked ones first.
    ranks: dict[Entry[R], Rank]
    view: View
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> R:
        """One that stands for the terms."""
        return next((entry for entry in self.entries if not entry.gap), self.entries[0]).first

    @property
    def complete(self) -> list[Entry[R]]:
        return [entry for entry in self.entries if not entry.gap]

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.first.dataset.label, self.view.part(self.first)]))


def standings_of(stored: Sequence[Stored], view: View, study: AnyStudy | None, verified: Collection[str]) -> Standings:
    """Of results that share their data set's and protocol's digests."""
    entries = [*_entries(stored, study, verified)]
    ranked = [entry for entry in entries if not entry.gap and entry.value(view.ranked_by) is not None]
    merits = [Resampled.in_turn([each.metrics[view.ranked_by] for each in entry.stored]) for entry in ranked]
    ranks = dict(zip(ranked, _ranks(merits), strict=True))
    entries.sort(key=lambda entry: (bool(entry.gap), ranks[entry].place if entry in ranks else np.inf, entry.name))
    return Standings(entries, ranks, view)


def _entries(stored: Sequence[Stored], study: AnyStudy | None, verified: Collection[str]) -> Iterator[Entry]:
    arms: dict[tuple[str, str], dict[int | None, Stored]] = defaultdict(dict)
    for each in stored:
        result = each.result
        twin = arms[result.arm, digest(result.makings, *result.traits.values())].setdefault(result.seed, each)
        if twin is not each and twin.result.slides != result.slides:
            raise BadInput(
                f"{twin.folder} and {each.folder}: each hold a result of {result.arm} with the seed {result.seed}, "
                "and the two differ. Keep one."
            )
    usual = _on_the_usual_ground(stored, study.trials() if study else (), verified)
    forms = Counter(name for name, _ in arms)
    for (name, makings), by_seed in sorted(arms.items()):
        seeds = sorted(by_seed.values(), key=lambda each: each.result.seed or 0)
        gap = next(filter(None, (each.result.gap() for each in seeds)), None)
        if not gap and any(each.sha256 not in usual for each in seeds):
            gap = "its slides, cases, labels or regions are not those of the other results."
        label = name if forms[name] == 1 else f"{name} ({makings[:6]})"
        fixed = sorted(study.seeds_for(seeds[0].result)) if study and None not in by_seed else None
        departs = fixed if fixed and set(fixed) != set(by_seed) else None
        yield Entry(label, seeds, gap, all(each.sha256 in verified for each in seeds), departs)


def _on_the_usual_ground(stored: Sequence[Stored], own: Collection[str], verified: Collection[str]) -> set[str]:
    """Where results disagree on the truth, verified ones decide, then the study's own arms, and then most arms."""
    groups: list[tuple[Ground, list[Stored]]] = []
    for each in sorted(stored, key=lambda each: (each.result.detector.output == "mask", each.result.arm, each.sha256)):
        if not each.result.gap():
            ground = Ground(each.result)
            if (group := next((group for theirs, group in groups if theirs.agrees(ground)), None)) is None:
                groups.append((ground, group := []))
            group.append(each)

    def weight(group: list[Stored]) -> tuple[int, ...]:
        arms = {each.result.arm for each in group}
        return sum(each.sha256 in verified for each in group), len(arms.intersection(own)), len(arms)

    return {each.sha256 for each in max((group for _, group in groups), key=weight, default=[])}


def _ranks(merits: Sequence[Resampled]) -> Iterator[Rank]:
    if not merits:
        return
    # A column a resample, after the data as they are. Rounded, so that equal figures are equal on every processor.
    values = np.round([merit.values[: 1 + RANK_RESAMPLES] for merit in merits], 9)
    values = values[:, ~np.isnan(values).any(axis=0)]
    places = np.array([1 + (values > own).sum(axis=0) for own in values])
    tail = (1 - LEVEL) / 2
    for index, own in enumerate(values):
        ahead, behind = ((side[:, 1:]).mean(axis=1) for side in (own > values, own < values))
        resampled = merits[index].cases > 1 and values.shape[1] > 1
        alike = (np.maximum(ahead, behind) < 1 - tail) if resampled else own[0] == values[:, 0]
        low, high = np.quantile(places[index], [tail, 1 - tail], method="inverted_cdf").tolist()
        place, others = int(places[index, 0]), places[alike & (np.arange(len(values)) != index), 0]
        yield Rank(place, (min(low, place), max(high, place)) if resampled else None, sorted(set(others.tolist())))
