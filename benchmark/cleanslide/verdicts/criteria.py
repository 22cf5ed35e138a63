"""The kinds of criterion. A study file gives each its numbers."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StringConstraints

from cleanslide.metrics.bootstrap import case_weights, interval, share
from cleanslide.metrics.measures import artifact_types
from cleanslide.protocol import PRIMARY_REGION, Region
from cleanslide.userfiles import Strict
from cleanslide.verdicts.arm import ArmResults

Outcome = Literal["met", "not met", "inconclusive", "contradicted", "undefined"]
Finding = tuple[Outcome, str, dict[str, Any]]  # With its sentence and its figures.
Tolerance = Annotated[float, Field(ge=0, le=1)]
ClassName = Annotated[str, StringConstraints(to_lower=True)]

_SLACK = 1e-12  # A figure that is exactly on its bar meets it, however the division rounds.
_UNBOUNDED = 1e100
_NO_CLEAN_TISSUE = "No clean slide has tissue in the {region} region."


def ratio_of(before: float | None, after: float | None) -> float | None:
    return after / before if before and after is not None else None


class Ratio(Strict):
    """Clean FP falls to at most a share of the baseline's, and is lower in most folds."""

    kind: Literal["ratio"] = "ratio"
    region: Region = PRIMARY_REGION
    max_ratio: float = Field(0.8, gt=0)
    min_fold_share: float = Field(0.75, ge=0, le=1)

    def test(self, baseline: ArmResults, candidate: ArmResults) -> Finding:
        sides = [(arm, arm.clean_fp(self.region)) for arm in (baseline, candidate)]
        before, after = (arm.rate(counts) for arm, counts in sides)
        if before is None or after is None:
            return "undefined", _NO_CLEAN_TISSUE.format(region=self.region), {}
        folds = {}
        for fold in sorted({slide.fold for slide in baseline.slides}):
            old, new = (arm.rate(counts, [fold]) for arm, counts in sides)
            if old is not None and new is not None:
                folds[fold] = {"baseline": old, "candidate": new}
        lower = sum(rates["candidate"] < rates["baseline"] for rates in folds.values())
        needed = math.ceil(self.min_fold_share * len(folds) - _SLACK)
        ratio = ratio_of(before, after)
        figures = {"baseline": before, "candidate": after, "ratio": ratio, "folds": folds, "folds_lower": lower}
        text = f"Clean FP in the {self.region} region goes from {before:.4f} to {after:.4f}"
        if ratio is None:
            return "not met", f"{text}: the baseline has none to lose.", figures
        text += (
            f", a ratio of {ratio:.3f} (needs {self.max_ratio:g} or less), "
            f"and is lower in {lower} of {len(folds)} folds with a clean slide (needs {needed})."
        )
        return "met" if ratio <= self.max_ratio + _SLACK and lower >= needed else "not met", text, figures


class Sensitivity(Strict):
    """No artifact type is found less often by more than its tolerance. Flagging nothing has perfect clean FP."""

    kind: Literal["sensitivity"] = "sensitivity"
    tolerances: dict[ClassName, Tolerance] = {"focus": 0.03, "pen": 0.05, "bubble": 0.05}
    others: Tolerance = 0.05
    unguarded: list[ClassName] = ["fold"]

    def test(self, baseline: ArmResults, candidate: ArmResults) -> Finding:
        figures, parts, met = {}, [], True
        for name in artifact_types(baseline.slides):
            before, after = (arm.rate(arm.sensitivity(name)) for arm in (baseline, candidate))
            if before is None or after is None:
                continue
            tolerance = self.tolerances.get(name, None if name in self.unguarded else self.others)
            figures[name] = {"baseline": before, "candidate": after, "change": after - before, "tolerance": tolerance}
            if tolerance is None:
                bar = "not guarded"
            elif before - after <= tolerance + _SLACK:
                bar = f"may fall {tolerance:g}"
            else:
                bar, met = f"falls more than {tolerance:g}", False
            parts.append(f"{name} {before:.3f} to {after:.3f} ({bar})")
        if absent := [name for name in self.tolerances if name not in figures]:
            parts.append(f"no cells of {', '.join(absent)}")
        if all(figure["tolerance"] is None for figure in figures.values()):
            return (
                "undefined",
                "No guarded artifact type is annotated, so a loss of sensitivity would not show.",
                figures,
            )
        return "met" if met else "not met", f"Sensitivity: {'; '.join(parts)}.", figures


class Bootstrap(Strict):
    """The ratio of clean FP is small enough, and its paired interval over cases lies below 1."""

    kind: Literal["bootstrap"] = "bootstrap"
    region: Region = PRIMARY_REGION
    max_ratio: float = Field(0.8, gt=0)
    level: float = Field(0.975, gt=0, lt=1)
    resamples: int = Field(20_000, ge=100, le=200_000)
    seed: int = Field(0, ge=0, lt=2**32)

    def test(self, baseline: ArmResults, candidate: ArmResults) -> Finding:
        sides = [arm.clean_fp(self.region) for arm in (baseline, candidate)]
        # The other stratum, of cases with no clean slide, adds nothing to either count.
        used = sides[0][1] > 0
        slides = [slide for slide, counted in zip(baseline.slides, used, strict=True) if counted]
        cases = len({slide.case for slide in slides})
        ratio = ratio_of(*map(baseline.rate, sides))
        figures = {"ratio": ratio, "low": None, "high": None, "cases": cases}
        if not cases:
            return "undefined", _NO_CLEAN_TISSUE.format(region=self.region), figures
        if not any(part.any() for part, _ in sides):
            return "undefined", "Neither arm has a false positive, so there is no ratio to resample.", figures
        if cases == 1:
            return "inconclusive", "One clean case gives no interval.", figures
        weights = case_weights(slides, self.resamples, self.seed)
        before, after = (share(weights @ part[used], weights @ whole[used]) for part, whole in sides)
        # Resamples with no false positive in the baseline count against the candidate. Dropping them would flatter it.
        ratios = np.where(before > 0, share(after, before), np.where(after > 0, _UNBOUNDED, 1))
        low, high = interval(ratios, self.level) or (0, _UNBOUNDED)
        figures |= {name: value if value < _UNBOUNDED**0.5 else None for name, value in (("low", low), ("high", high))}
        shown = {name: "infinity" if value is None else f"{value:.3f}" for name, value in figures.items()}
        text = (
            f"The ratio of {shown['ratio']} has a {self.level * 100:g}% interval of {shown['low']} to {shown['high']} "
            f"over {cases} clean cases "
            f"(needs {self.max_ratio:g} or less, and an upper end under 1)."
        )
        if ratio is not None and ratio <= self.max_ratio + _SLACK and high < 1:
            return "met", text, figures
        return "contradicted" if low > 1 else "inconclusive", text, figures


Criterion = Annotated[Ratio | Sensitivity | Bootstrap, Field(discriminator="kind")]


def default_criteria() -> dict[str, Criterion]:
    return {"ratio": Ratio(), "sensitivity": Sensitivity(), "bootstrap": Bootstrap()}
