"""Groups results into a leaderboard's entries, one for each arm, and ranks them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.reports.view import View
from cleanslide.results.base import BaseResult, GroundTruth
from cleanslide.results.bootstrap import LEVEL, Estimate, Resampled
from cleanslide.results.difference import leads, paired_values
from cleanslide.results.study import BaseStudy

R = TypeVar("R", bound=BaseResult, default=Any)
Value = TypeVar("Value")
_RUN_AS = {"apptainer": "container", "process": "process", "supplied": "maps supplied"}


@dataclass(frozen=True)
class StoredResult(Generic[R]):
    """A result whose metrics have been checked against its counts."""

    result: R
    metrics: Mapping[str, Resampled]
    folder: Path  # The folder of its run.
    sha256: str


@dataclass(frozen=True, eq=False)
class BoardEntry(Generic[R]):
    name: str
    stored: Sequence[StoredResult[R]]  # One for each seed.
    incomplete: str | None  # The reason, if it is incomplete.
    verified: bool
    fixed_seeds: Sequence[int] | None = None  # The study's seeds, if the entry's differ from them.
    _derived: dict[object, Any] = field(default_factory=dict)

    def derived(self, compute: Callable[[Self], Value]) -> Value:
        """Remembers what a track's view works out from this entry."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    @property
    def first(self) -> R:
        return self.stored[0].result

    @property
    def is_mask(self) -> bool:
        return self.first.detector.output == "mask"

    def resampled(self, metric: str) -> Resampled:
        """Returns the mean over seeds in each resample."""
        return Resampled.mean([each.metrics[metric] for each in self.stored if metric in each.metrics])

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        stated = self.first.metrics.by_name() if len(self.stored) == 1 and self.first.has_current_intervals else {}
        return stated | {name: self.resampled(name).estimate() for name in self.stored[0].metrics if name not in stated}

    def value(self, metric: str) -> float | None:
        return self.estimates[metric].value if metric in self.estimates else None

    def spread(self, metric: str) -> tuple[float, float] | None:
        """Returns the lowest and the highest seed's value."""
        values = [each.metrics[metric].values[0] for each in self.stored]
        return (float(min(values)), float(max(values))) if len(values) > 1 and not np.isnan(values).any() else None

    @property
    def seeds(self) -> str:
        return ", ".join(str(each.result.seed) for each in self.stored if each.result.seed is not None)

    @property
    def run_as(self) -> str:
        runtimes = {each.result.provenance.runtime for each in self.stored}
        return " and ".join(sorted(_RUN_AS.get(runtime, runtime) for runtime in runtimes))

    @cached_property
    def overlap(self) -> list[str]:
        """The declared training data that the test set is drawn from."""
        dataset = self.first.dataset
        sources = {dataset.name, *dataset.drawn_from}
        held_out = dataset.name.casefold() if self.first.detector.cross_validated else None
        sources |= {"TCGA"} if any(slide.name.upper().startswith("TCGA-") for slide in self.first.slides) else set()
        patterns = [re.compile(rf"(?<![^\W_]){re.escape(source)}(?![^\W_])", re.I) for source in sources]
        return [
            data
            for data in self.first.detector.training_data
            if data.casefold() != held_out and any(each.search(data) for each in patterns)
        ]

    @cached_property
    def unranked(self) -> tuple[str, str] | None:
        return self.first.unranked()

    @property
    def status(self) -> list[str]:
        origin = self.first.dataset.origin
        marks = {
            "verified": self.verified,
            "development tier": self.overlap,
            "cross-validated outside": self.first.detector.cross_validated,
            self.unranked[0] if self.unranked else "": self.unranked,
            "other seeds": self.fixed_seeds,
            "mask": self.is_mask,
            "incomplete": self.incomplete,
        }
        return [
            *filter(None, [self.first.learning]),
            self.run_as.replace("process", "not sandboxed"),
            f"{origin} data",
            *(mark for mark, holds in marks.items() if holds),
        ]


@dataclass(frozen=True)
class Rank:
    place: int  # Equal figures share one.
    interval: tuple[int, int] | None  # None with one case, which cannot be resampled.
    tied_with: list[int]  # The places of the others that the paired resamples cannot tell it from.


@dataclass(frozen=True)
class Standings(Generic[R]):
    entries: list[BoardEntry[R]]  # The ranked ones first.
    ranks: dict[BoardEntry[R], Rank]
    view: View
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> R:
        """A result that stands for the table's data set and protocol."""
        return next((entry for entry in self.entries if not entry.incomplete), self.entries[0]).first

    @property
    def complete(self) -> list[BoardEntry[R]]:
        return [entry for entry in self.entries if not entry.incomplete]

    @cached_property
    def columns(self) -> dict[str, str]:
        """The metrics of the main table, with their labels."""
        return {name: self.view.metrics.label(name) for name in self.view.columns(self)}

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.first.dataset.label, self.view.part(self.first)]))


def standings_of(
    stored: Sequence[StoredResult], view: View, study: BaseStudy | None, verified: Collection[str]
) -> Standings:
    """All the results must have the same comparison key."""
    entries = [*_entries(stored, study, verified)]
    ranks = ranks_by(view.ranked_by, [entry for entry in entries if not (entry.incomplete or entry.unranked)])
    entries.sort(
        key=lambda entry: (bool(entry.incomplete), ranks[entry].place if entry in ranks else np.inf, entry.name)
    )
    return Standings(entries, ranks, view)


def ranks_by(metric: str, entries: Sequence[BoardEntry]) -> dict[BoardEntry, Rank]:
    ranked = [entry for entry in entries if entry.value(metric) is not None]
    merits = [Resampled.in_turn([each.metrics[metric] for each in entry.stored]) for entry in ranked]
    return dict(zip(ranked, _ranks(merits), strict=True))


def _entries(
    stored: Sequence[StoredResult], study: BaseStudy | None, verified: Collection[str]
) -> Iterator[BoardEntry]:
    arms: dict[tuple[str, str], dict[int | None, StoredResult]] = defaultdict(dict)
    for each in stored:
        result = each.result
        twin = arms[result.arm, digest(result.fingerprint, *result.traits.values())].setdefault(result.seed, each)
        if twin is not each and twin.result.slides != result.slides:
            raise BadInput(
                f"{twin.folder} and {each.folder}: each hold a result of {result.arm} with the seed {result.seed}, "
                "and the two differ. Keep one."
            )
    usual = _with_agreed_truth(stored, study.arm_specs() if study else (), verified)
    forms = Counter(name for name, _ in arms)
    for (name, variant), by_seed in sorted(arms.items()):
        seeds = sorted(by_seed.values(), key=lambda each: each.result.seed or 0)
        reason = next(filter(None, (each.result.incomplete_reason() for each in seeds)), None)
        if not reason and any(each.sha256 not in usual for each in seeds):
            reason = "its slides, cases, labels or regions are not those of the other results."
        label = name if forms[name] == 1 else f"{name} ({variant[:6]})"
        fixed = sorted(study.seeds_for(seeds[0].result)) if study and None not in by_seed else None
        departs = fixed if fixed and set(fixed) != set(by_seed) else None
        yield BoardEntry(label, seeds, reason, all(each.sha256 in verified for each in seeds), departs)


def _with_agreed_truth(stored: Sequence[StoredResult], own: Collection[str], verified: Collection[str]) -> set[str]:
    """If results disagree on the truth, verified ones decide, then the study's own arms, then the majority."""
    groups: list[tuple[GroundTruth, list[StoredResult]]] = []
    for each in sorted(stored, key=lambda each: (each.result.detector.output == "mask", each.result.arm, each.sha256)):
        if not each.result.incomplete_reason():
            truth = GroundTruth(each.result)
            if (group := next((group for theirs, group in groups if theirs.agrees(truth)), None)) is None:
                groups.append((truth, group := []))
            group.append(each)

    def weight(group: list[StoredResult]) -> tuple[int, ...]:
        arms = {each.result.arm for each in group}
        return sum(each.sha256 in verified for each in group), len(arms.intersection(own)), len(arms)

    return {each.sha256 for each in max((group for _, group in groups), key=weight, default=[])}


def _ranks(merits: Sequence[Resampled]) -> Iterator[Rank]:
    if not merits:
        return
    values = np.array([*map(paired_values, merits)])  # A column a resample, after the data as they are.
    places = np.array([1 + (values > own).sum(axis=0) for own in values])
    tail = (1 - LEVEL) / 2
    for index, own in enumerate(values):
        ahead, resampled = (own - values)[:, 1:], merits[index].cases > 1
        alike = ~(leads(ahead) | leads(-ahead)) | (not resampled)
        low, high = np.quantile(places[index], [tail, 1 - tail], method="inverted_cdf").tolist()
        place, others = int(places[index, 0]), places[alike & (np.arange(len(values)) != index), 0]
        yield Rank(place, (min(low, place), max(high, place)) if resampled else None, sorted(set(others.tolist())))
