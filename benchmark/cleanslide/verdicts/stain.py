"""The criteria that describe a test set's stain. They look at the candidate alone."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from cleanslide.protocol import Region
from cleanslide.verdicts.arm import ArmResults
from cleanslide.verdicts.finding import SLACK, Figures, Finding, Kind, met_if

_NO_DISTANCES = "No clean slide has a stain distance. It takes a detector that was fitted on another data set."


def _controls(arm: ArmResults) -> dict[str, float]:
    distances = arm.results[0].stain.slides if arm.results[0].stain else {}
    return {slide.name: distances[slide.name] for slide in arm.slides if slide.clean and slide.name in distances}


class StainShift(Kind):
    """Enough of the clean slides lie further from the pool than any training slide does."""

    kind: Literal["stain-shift"] = "stain-shift"
    min_share: float = Field(0.5, gt=0, le=1)

    def test(self, baseline: ArmResults, candidate: ArmResults, via: Sequence[ArmResults]) -> Finding:
        stain, controls = candidate.results[0].stain, [*_controls(candidate).values()]
        if not stain or not controls or not stain.training:
            return "undefined", _NO_DISTANCES, {}
        low, high = min(stain.training.values()), max(stain.training.values())
        share, median = sum(distance > high for distance in controls) / len(controls), float(np.median(controls))
        text = (
            f"{share:.0%} of {len(controls)} clean slides lie beyond the training slides' stain distances of "
            f"{low:.2f} to {high:.2f} (needs {self.min_share:.0%}). Their median is {median:.2f}."
        )
        figures = {"share": share, "median": median, "training": [low, high], "slides": len(controls)}
        return met_if(share >= self.min_share - SLACK), text, figures

    def brief(self, figures: Figures) -> str:
        return f"{figures['share']:.0%}"


class StainCorrelation(Kind):
    """Over clean slides, clean FP rises with stain distance."""

    kind: Literal["stain-correlation"] = "stain-correlation"
    region: Region = "saturation"
    min_rho: float = Field(0.3, ge=-1, le=1)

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
        text = (
            f"Spearman's rho of stain distance and clean FP in the {self.region} region is {rho:.2f} over "
            f"{len(pairs)} clean slides (needs {self.min_rho:g})."
        )
        return met_if(rho >= self.min_rho), text, {"rho": rho, "slides": len(pairs)}

    def brief(self, figures: Figures) -> str:
        return f"{figures['rho']:.2f}"


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    return np.mean([np.searchsorted(np.sort(values), values, side) for side in ("left", "right")], axis=0)
