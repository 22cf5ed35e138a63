"""The criteria that ask where a gain comes from: a change of pool, its size, its clear space, or the stain."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from cleanslide.artifact.criteria.base import (
    NO_CLEAN_TISSUE,
    SLACK,
    ArmResults,
    BaseCriterion,
    Figures,
    Finding,
    folds_needed,
    met_if,
    percent,
    shown,
)
from cleanslide.artifact.protocol import PRIMARY_REGION, Region
from cleanslide.results.table import places_for


def _pooled(arms: Sequence[ArmResults], region: Region) -> list[float]:
    return [rate for arm in arms if (rate := arm.rate(arm.clean_fp(region))) is not None]


class Ladder(BaseCriterion):
    """Its steps lead from the baseline through each further arm to the candidate."""

    vias = 1, math.inf
    kind: Literal["ladder"] = "ladder"
    region: Region = PRIMARY_REGION
    min_share: float = Field(0.25, gt=0, le=1)
    step_to: str  # The pool that the step in question leads to.

    @property
    def asks(self) -> str:
        return f"the step to the pool '{self.step_to}' carries enough of the drop in clean FP"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        arms = [baseline, *via, candidate]
        if not (rates := _pooled(arms, self.region)):
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), {}
        rungs = "Clean FP goes " + ", ".join(f"{rate:.4f} ({arm.pool})" for rate, arm in zip(rates, arms, strict=True))
        if (drop := rates[0] - rates[-1]) <= 0:
            return "not met", f"{rungs}: there is no drop to share out.", {"rates": rates, "shares": None}
        shares = {arm.pool: (old - new) / drop for arm, (old, new) in zip(arms[1:], pairwise(rates), strict=True)}
        counting = [pool for pool, share in shares.items() if share >= self.min_share - SLACK]
        figures = {"rates": rates, "shares": shares, "counting": counting}
        text = (
            f"{rungs}. The steps carry {self.brief(figures)} of the drop "
            f"(the one to {self.step_to} needs {100 * self.min_share:g}%)."
        )
        return met_if(self.step_to in counting), text, figures

    def brief(self, figures: Figures) -> str:
        return ", ".join(percent(share, self.min_share) for share in (figures["shares"] or {}).values()) or "no drop"


class SizeMatched(BaseCriterion):
    """The candidate's pool is cut to the baseline's size, and the arm in `via` has the whole pool."""

    vias = 1, 1
    kind: Literal["size-matched"] = "size-matched"
    region: Region = PRIMARY_REGION
    min_share: float = Field(0.75, gt=0)

    @property
    def asks(self) -> str:
        return "a pool that is cut to the baseline's size keeps enough of the whole pool's gain in clean FP"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        if not (rates := _pooled([baseline, *via, candidate], self.region)):
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), {}
        before, whole, cut = rates
        figures: Figures = {"baseline": before, "whole": whole, "candidate": cut, "kept": None, "bar": None}
        bar = before - self.min_share * (before - whole)
        n = places_for(lambda old, new, cut, bar: (old <= new, cut <= bar + SLACK), *rates, bar, least=4)
        text = "Clean FP goes from {} to {} with the whole pool, and to {} with the cut one".format(
            *(shown(rate, n) for rate in rates)
        )
        if before <= whole:
            return "undefined", f"{text}: there is no gain to keep.", figures
        kept, needs = (before - cut) / (before - whole), f"{100 * self.min_share:g}%, or {bar:.{n}f}"
        text += f", which keeps {percent(kept, self.min_share)} of the gain (needs {needs})."
        return met_if(kept >= self.min_share - SLACK), text, figures | {"kept": kept, "bar": bar}

    def brief(self, figures: Figures) -> str:
        if figures["kept"] is None:
            return "no gain"
        return f"{percent(figures['kept'], self.min_share)} (bar {figures['bar']:.4f})"


class Graded(BaseCriterion):
    vias = 0, math.inf
    kind: Literal["graded"] = "graded"
    region: Region = PRIMARY_REGION
    min_fold_share: float = Field(0.75, ge=0, le=1)

    @property
    def asks(self) -> str:
        return "clean FP is below that of each pool with less clear space, and above that of each with more"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        arms = [baseline, *via, candidate]
        if not all(arm.results[0].pool.whole for arm in arms):
            return "undefined", "An arm was fitted on no pool, so it has no clear-space fraction.", {}
        points = {fold: found for fold in (None, *baseline.folds) if (found := clear_and_fp(arms, self.region, fold))}
        if None not in points:
            return "undefined", NO_CLEAN_TISSUE.format(region=self.region), {}
        placed = {fold: _as_placed(found) for fold, found in points.items()}
        pooled, needed = placed.pop(None), folds_needed(self.min_fold_share, len(points) - 1)
        figures = {"pooled": pooled, "folds": placed, "clear_space_and_fp": points[None]}
        clears, rates = zip(*points[None], strict=True)
        m, n = places_for(_order, *clears), places_for(_order, *rates, least=4)
        pairs = (f"{arm.pool} {clear:.{m}f} and {fp:.{n}f}" for arm, clear, fp in zip(arms, clears, rates, strict=True))
        text = (
            f"Clear space and clean FP are: {'; '.join(pairs)}. {candidate.pool} falls {'as' if pooled else 'not as'} "
            f"its clear space places it when pooled, and so in {sum(placed.values())} of {len(placed)} folds "
            f"(needs both, with {needed})."
        )
        return met_if(pooled and sum(placed.values()) >= needed), text, figures

    def brief(self, figures: Figures) -> str:
        placed = figures["folds"].values()
        return f"{'as' if figures['pooled'] else 'not as'} placed, {sum(placed)}/{len(placed)}"


def clear_and_fp(arms: Sequence[ArmResults], region: Region, fold: str | None) -> list[tuple[float, float]]:
    """Returns each arm's clear space and clean FP, in one fold or pooled. It is empty if there is no clean tissue."""
    points = []
    for arm in arms:
        pool, rate = arm.results[0].pool, arm.rate(arm.clean_fp(region), [fold] if fold else None)
        if (size := pool.folds.get(fold) if fold else pool.whole) is None or rate is None:
            return []
        points.append((size.clear_space, rate))
    return points


def _order(*values: float) -> list[float]:
    return np.sign(np.subtract(values, values[-1])).tolist()


def _as_placed(points: Sequence[tuple[float, float]]) -> bool:
    *others, (clear, fp) = points
    return all(np.sign(clear - their_clear) == np.sign(their_fp - fp) for their_clear, their_fp in others)


_NO_DISTANCES = "No clean slide has a stain distance. It takes a detector that was fitted on another data set."


def _controls(arm: ArmResults) -> dict[str, float]:
    distances = arm.results[0].stain.slides if arm.results[0].stain else {}
    return {slide.name: distances[slide.name] for slide in arm.slides if slide.clean and slide.name in distances}


class StainShift(BaseCriterion):
    kind: Literal["stain-shift"] = "stain-shift"
    min_share: float = Field(0.5, gt=0, le=1)

    @property
    def asks(self) -> str:
        return "enough of the clean slides lie further from the pool's stain than any training slide does"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        stain, controls = candidate.results[0].stain, [*_controls(candidate).values()]
        if not stain or not controls or not stain.training:
            return "undefined", _NO_DISTANCES, {}
        low, high = min(stain.training.values()), max(stain.training.values())
        share, median = sum(distance > high for distance in controls) / len(controls), float(np.median(controls))
        text = (
            f"{percent(share, self.min_share)} of {len(controls)} clean slides lie beyond the training slides' stain "
            f"distances of {low:.2f} to {high:.2f} (needs {100 * self.min_share:g}%). Their median is {median:.2f}."
        )
        figures = {"share": share, "median": median, "training": [low, high], "slides": len(controls)}
        return met_if(share >= self.min_share - SLACK), text, figures

    def brief(self, figures: Figures) -> str:
        return percent(figures["share"], self.min_share)


class StainCorrelation(BaseCriterion):
    kind: Literal["stain-correlation"] = "stain-correlation"
    region: Region = "saturation"
    min_rho: float = Field(0.3, ge=-1, le=1)

    @property
    def asks(self) -> str:
        return "clean FP rises with a slide's stain distance"

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        if not (controls := _controls(candidate)):
            return "undefined", _NO_DISTANCES, {}
        counts = zip(candidate.slides, *candidate.clean_fp(self.region), strict=True)
        pairs = [
            (controls[slide.name], part / whole) for slide, part, whole in counts if whole and slide.name in controls
        ]
        if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
            return "undefined", "Fewer than three clean slides, or all alike, so there is no correlation.", {}
        rho = round(float(np.corrcoef([*map(_ranks, np.transpose(pairs))])[0, 1]), 10)
        figures = {"rho": rho, "slides": len(pairs)}
        text = (
            f"Spearman's rho of stain distance and clean FP in the {self.region} region is {self.brief(figures)} over "
            f"{len(pairs)} clean slides (needs {self.min_rho:g})."
        )
        return met_if(rho >= self.min_rho), text, figures

    def brief(self, figures: Figures) -> str:
        return f"{figures['rho']:.{places_for(lambda rho: rho >= self.min_rho, figures['rho'], least=2)}f}"


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    return np.mean([np.searchsorted(np.sort(values), values, side) for side in ("left", "right")], axis=0)
