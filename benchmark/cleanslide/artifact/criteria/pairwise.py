"""The criteria that compare two arms. A study file sets their numbers."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StringConstraints

from cleanslide.artifact.criteria.attribution import Graded, Ladder, SizeMatched, StainCorrelation, StainShift
from cleanslide.artifact.criteria.base import (
    NO_CLEAN_TISSUE,
    SLACK,
    ArmResults,
    BaseCriterion,
    Figures,
    Finding,
    folds_needed,
    met_if,
    ratio_of,
    shown,
    shown_ratio,
)
from cleanslide.artifact.criteria.ranking import ClearSpace, Ranking
from cleanslide.artifact.protocol import PRIMARY_REGION, Region
from cleanslide.results.bootstrap import interval, share
from cleanslide.results.study import Tolerance
from cleanslide.results.table import places_for

ClassName = Annotated[str, StringConstraints(to_lower=True)]

_UNBOUNDED = 1e100
_UNDER_THE_RULE = "under the paper's rule"


class Ratio(BaseCriterion):
    kind: Literal["ratio"] = "ratio"
    region: Region = PRIMARY_REGION
    max_ratio: float = Field(0.8, gt=0)
    min_fold_share: float = Field(0.75, ge=0, le=1)

    @property
    def asks(self) -> str:
        return "the paper's rule flags clearly less of the clean slides, overall and in most folds"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        sides = [(arm, arm.clean_fp(self.region)) for arm in (baseline, candidate)]
        before, after = (arm.rate(counts) for arm, counts in sides)
        if before is None or after is None:
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), {}
        folds = {}
        for fold in baseline.folds:
            old, new = (arm.rate(counts, [fold]) for arm, counts in sides)
            if old is not None and new is not None:
                folds[fold] = {"baseline": old, "candidate": new}
        lower = sum(rates["candidate"] < rates["baseline"] for rates in folds.values())
        needed = folds_needed(self.min_fold_share, len(folds))
        ratio = ratio_of(before, after)
        figures = {"baseline": before, "candidate": after, "ratio": ratio, "folds": folds, "folds_lower": lower}
        text = f"Clean FP in the {self.region} region goes from {before:.4f} to {after:.4f}"
        if ratio is None:
            return "not met", f"{text}: the baseline has none to lose.", figures
        text += (
            f", a ratio of {shown_ratio(ratio, self.max_ratio)} (needs {self.max_ratio:g} or less), "
            f"and is lower in {lower} of {len(folds)} folds with a clean slide (needs {needed})."
        )
        return met_if(ratio <= self.max_ratio + SLACK and lower >= needed), text, figures

    def brief(self, figures: Figures) -> str:
        ratio = "no ratio" if figures["ratio"] is None else shown_ratio(figures["ratio"], self.max_ratio)
        return f"{ratio}, {figures['folds_lower']}/{len(figures['folds'])}"


class NotHigher(BaseCriterion):
    kind: Literal["not-higher"] = "not-higher"
    region: Region = "saturation"

    @property
    def asks(self) -> str:
        return "the paper's rule flags no more of the clean slides"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        before, after = (arm.rate(arm.clean_fp(self.region)) for arm in (baseline, candidate))
        if before is None or after is None:
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), {}
        figures = {"baseline": before, "candidate": after}
        text = f"Clean FP in the {self.region} region goes from {self.brief(figures)} (must not rise)."
        return met_if(after <= before + SLACK), text, figures

    def brief(self, figures: Figures) -> str:
        rates = figures["baseline"], figures["candidate"]
        places = places_for(lambda before, after: after <= before + SLACK, *rates, least=4)
        return " to ".join(shown(rate, places) for rate in rates)


class Sensitivity(BaseCriterion):
    """Further arms are held to the same, and each type's worst fall is reported."""

    vias = 0, math.inf
    kind: Literal["sensitivity"] = "sensitivity"
    tolerances: dict[ClassName, Tolerance] = {"focus": 0.03, "pen": 0.05, "bubble": 0.05}
    others: Tolerance = 0.05
    unguarded: list[ClassName] = []
    folds: dict[ClassName, list[str]] | None = None  # For a type, the only folds that count.
    each_seed: bool | None = None  # Whether each seed is judged separately, rather than their mean.
    at_5pct_fp: bool | None = None  # Whether sensitivity is taken there, rather than under the paper's rule.

    @property
    def asks(self) -> str:
        return f"no artifact type is found much less often {'at 5% FP' if self.at_5pct_fp else _UNDER_THE_RULE}"

    def _pairs(self, baseline: ArmResults, arms: Sequence[ArmResults]) -> Iterator[tuple[ArmResults, ArmResults]]:
        for arm in arms:
            for seeds in ([seed] for seed in arm.seeds) if self.each_seed else [None]:
                paired = seeds and set(seeds) <= set(baseline.seeds)
                yield baseline.on(seeds if paired else None), arm.on(seeds)

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        figures: Figures = {}
        parts, met, pairs = [], True, [*self._pairs(baseline, [*via, candidate])]
        for name in baseline.types:
            folds = (self.folds or {}).get(name)
            rates = [([arm.found(name, folds, bool(self.at_5pct_fp)) for arm in two], two[1].name) for two in pairs]
            defined = [(old, new, arm) for (old, new), arm in rates if old is not None and new is not None]
            if folds and (not defined or set(folds) - set(baseline.folds)):
                known = ", ".join(baseline.folds)
                return (
                    "undefined",
                    f"{name} is to be judged in {', '.join(folds)}, but lacks cells there. The folds are {known}.",
                    {},
                )
            if not defined:
                continue
            before, after, worst = min(defined, key=lambda each: each[1] - each[0])
            tolerance = self.tolerances.get(name, None if name in self.unguarded else self.others)
            tolerance = None if (slight := baseline.is_slight(name)) else tolerance
            figures[name] = {"baseline": before, "candidate": after, "change": after - before, "tolerance": tolerance}
            if tolerance is None:
                bar = "too little to judge" if slight else "not guarded"
            elif before - after <= tolerance + SLACK:
                bar = f"may fall {tolerance:g}" + ("; it had no more to lose" if before <= tolerance else "")
            else:
                bar, met = f"falls more than {tolerance:g}", False
            where = (f" in {', '.join(folds)}" if folds else "") + (f", at worst in {worst}," if via else "")
            places = _places_of_fall(tolerance, before, after)
            parts.append(f"{name}{where} {before:.{places}f} to {after:.{places}f} ({bar})")
        if absent := [name for name in self.tolerances if name not in figures]:
            parts.append(f"no cells of {', '.join(absent)}")
        if all(figure["tolerance"] is None for figure in figures.values()):
            return (
                "undefined",
                "No guarded artifact type is annotated, so a loss of sensitivity would not show.",
                figures,
            )
        return met_if(met), f"Sensitivity: {'; '.join(parts)}.", figures

    def brief(self, figures: Figures) -> str:
        guarded = {name: each for name, each in figures.items() if each["tolerance"] is not None}
        return ", ".join(
            f"{name} {each['change']:+.{_places_of_fall(each['tolerance'], 0, each['change'])}f}"
            for name, each in guarded.items()
        )


def _places_of_fall(tolerance: float | None, before: float, after: float) -> int:
    return 3 if tolerance is None else places_for(lambda old, new: old - new <= tolerance + SLACK, before, after)


class Bootstrap(BaseCriterion):
    kind: Literal["bootstrap"] = "bootstrap"
    region: Region = PRIMARY_REGION
    max_ratio: float = Field(0.8, gt=0)
    level: float = Field(0.975, gt=0, lt=1)
    resamples: int = Field(20_000, ge=100, le=200_000)
    seed: int = Field(0, ge=0, lt=2**32)

    @property
    def asks(self) -> str:
        return "the fall in clean FP under the paper's rule holds when the clean cases are resampled"

    def _shown(self, figures: Figures) -> list[str]:
        values = [figures[name] for name in ("ratio", "low", "high")]
        places = places_for(
            lambda ratio, low, high: (ratio <= self.max_ratio + SLACK, low > 1, high < 1),
            *(math.inf if value is None else value for value in values),
        )
        return [shown(value, places) for value in values]

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        sides = [arm.clean_fp(self.region) for arm in (baseline, candidate)]
        used = sides[0][1] > 0
        cases = baseline.clean_cases(self.region)
        ratio = ratio_of(*map(baseline.rate, sides))
        figures: Figures = {"ratio": ratio, "low": None, "high": None, "cases": cases}
        if not cases:
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), figures
        if not any(part.any() for part, _ in sides):
            return "undefined", "Neither arm has a false positive, so there is no ratio to resample.", figures
        if cases == 1:
            return "inconclusive", "One clean case gives no interval.", figures
        before, after = (
            arm.resampled_fp(self.region, used, self.resamples, self.seed) for arm in (baseline, candidate)
        )
        # Resamples with no false positive in the baseline count against the candidate. Dropping them would flatter it.
        ratios = np.where(before > 0, share(after, before), np.where(after > 0, _UNBOUNDED, 1))
        low, high = interval(ratios, self.level) or (0, _UNBOUNDED)
        figures |= {name: value if value < _UNBOUNDED**0.5 else None for name, value in (("low", low), ("high", high))}
        middle, lower, upper = self._shown(figures)
        text = (
            f"The ratio of {middle} has a {self.level * 100:g}% interval of {lower} to {upper} "
            f"over {cases} clean cases (needs {self.max_ratio:g} or less, and an upper end under 1)."
        )
        if ratio is not None and ratio <= self.max_ratio + SLACK and high < 1:
            return "met", text, figures
        return "contradicted" if low > 1 else "inconclusive", text, figures

    def brief(self, figures: Figures) -> str:
        if figures["low"] is None:
            return "no interval"
        return "{} ({} to {})".format(*self._shown(figures))


Criterion = Annotated[
    Ranking
    | ClearSpace
    | Ratio
    | NotHigher
    | Sensitivity
    | Bootstrap
    | Ladder
    | SizeMatched
    | Graded
    | StainShift
    | StainCorrelation,
    Field(discriminator="kind"),
]


RANKING_CRITERIA: dict[str, Criterion] = {"ranking": Ranking(), "each-type": Sensitivity(at_5pct_fp=True)}
PAPER_CRITERIA: dict[str, Criterion] = {"ratio": Ratio(), "sensitivity": Sensitivity(), "bootstrap": Bootstrap()}


def default_criteria(baseline: ArmResults, candidate: ArmResults) -> dict[str, Criterion]:
    """The paper's criteria serve under its protocol, and where no artifact is annotated."""
    if baseline.results[0].protocol.name == "paper" or not baseline.types:
        return PAPER_CRITERIA
    alike = baseline.results[0].detector.output == candidate.results[0].detector.output
    return RANKING_CRITERIA if alike else {"ranking": Ranking()}
