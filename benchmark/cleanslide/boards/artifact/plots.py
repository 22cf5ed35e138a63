"""The artifact track's two plots."""

import math
from statistics import fmean

from cleanslide.boards.artifact.details import CLEAN_FP, mask_points, sensitivity_at
from cleanslide.boards.entries import UNDER_THE_RULE
from cleanslide.boards.plots import Plot, leading_curves, scatter
from cleanslide.boards.standings import Standings
from cleanslide.metrics.measures import artifact_types
from cleanslide.metrics.result import Result


def trade_off(standings: Standings[Result]) -> Plot | None:
    title = "Under the threshold rule. Up and to the left is better. Circles are score maps, and boxes are masks."
    return scatter(standings, {CLEAN_FP: "Clean FP", UNDER_THE_RULE: "Mean sensitivity"}, title)


def curves(standings: Standings[Result]) -> Plot | None:
    types, folds = artifact_types(standings.first.slides), sorted({slide.fold for slide in standings.first.slides})
    points = mask_points(standings.complete, types).items()
    return leading_curves(
        standings,
        lambda entry, rate: sensitivity_at(entry, dict.fromkeys(folds, rate), types),
        *("At every threshold, for the leading score maps.", "FP on all slides", "Mean sensitivity"),
        {entry: (fp, own) for entry, (rates, own) in points if not math.isnan(own + (fp := fmean(rates.values())))},
    )
