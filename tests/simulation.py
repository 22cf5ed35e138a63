"""How often intervals and verdicts are wrong, on made-up slides. `python tests/simulation.py` prints the tables.

Most clean slides have a clean FP near 0.01, and some have 0.47, as one of the paper's four has. A fit's seed scales all
the slides of its fold, and each slide has noise of its own. False positives come in blobs.

On slides with artifacts, each case has its own size of artifact and its own difficulty, and some are all but missed.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.pairwise import PAPER_CRITERIA, Ratio
from cleanslide.artifact.criteria.verdict import judge
from cleanslide.artifact.metrics import METRICS, RANKED_BY, CellSample
from cleanslide.artifact.slide_counts import CurveCounts
from cleanslide.results.bootstrap import RESAMPLES
from cleanslide.results.difference import paired_difference
from makers import result_of, slide_counts

HEAVY_RATE, LIGHT_MEDIAN, LIGHT_SD = 0.47, 0.01, 1.2
SIZE_SD, BLOB_CELLS = 0.7, 200
FIT_SD, SLIDE_SD = 0.15, 0.3
CUTS = -ndtri([0.002, 0.01, 0.025, 0.04, 0.05, 0.065, 0.1, 0.2, 0.5])


@cache
def _blank():
    return result_of("arm", [])


def cohort(rng, slides, heavy):
    """Each slide's expected clean FP, and its cells. `heavy` is a share of the slides, or None for exactly one."""
    is_heavy = rng.random(slides) < heavy if heavy else np.arange(slides) == 0
    rates = np.where(
        is_heavy, HEAVY_RATE, np.minimum(rng.lognormal(np.log(LIGHT_MEDIAN), LIGHT_SD, slides), HEAVY_RATE)
    )
    return rates, rng.lognormal(np.log(500_000), SIZE_SD, slides).astype(int)


def false_positives(rng, rates, cells, folds, noise):
    """`folds` gives each slide's fit. The noise acts on the odds, so that a rate stays under 1."""
    shift = rng.normal(0, FIT_SD * noise, folds.max() + 1)[folds] + rng.normal(0, SLIDE_SD * noise, len(rates))
    odds = rates / (1 - rates) * np.exp(shift)
    return np.minimum(rng.poisson(odds / (1 + odds) * cells / BLOB_CELLS) * BLOB_CELLS, cells)


def arm(name, rng, rates, cells, fits, noise):
    folds = np.arange(len(rates)) % fits
    counts = zip(false_positives(rng, rates, cells, folds, noise).tolist(), cells.tolist(), folds, strict=True)
    slides = [slide_counts(f"c{i:02}", f"F{fold}", false=false, cells=n) for i, (false, n, fold) in enumerate(counts)]
    blurred = slide_counts("blurred", "F0", focus=(700, 1000))
    return ArmResults((_blank().model_copy(update={"arm": name, "slides": [*slides, blurred]}),))


def confirmations(slides, heavy, fits, drop=1, noise=1, trials=2000):
    """The shares of pairs that are confirmed: by the paper's row 1, by its three criteria, and by our rule."""
    rng, confirmed = np.random.default_rng([slides, fits, drop]), []
    for _ in range(trials):
        rates, cells = cohort(rng, slides, heavy)
        old, new = arm("old", rng, rates, cells, fits, noise), arm("new", rng, rates / drop, cells, fits, noise)
        verdict = judge(old, new, PAPER_CRITERIA, None)
        by_ratio = Ratio().test(old, new, ())[0] == "met"
        confirmed.append([by_ratio, verdict.outcome == "confirmed", verdict.strict.outcome == "confirmed"])
    return np.mean(confirmed, axis=0)


def resampled(metric, slides, resamples=RESAMPLES):
    return METRICS.compute(metric, CellSample.resampled(slides, "standard", resamples))


def held(estimates, truth):
    """How often the intervals hold the truth, and their median width."""
    low, high = np.array([(each.low, each.high) for each in estimates if each.low is not None]).T
    return np.mean((low <= truth) & (truth <= high)), np.median(high - low)


def coverage(slides, heavy, fits, trials=2000):
    """The truth is the clean FP of all such slides and seeds."""
    rng, heavy, many = np.random.default_rng([slides, fits]), heavy or 1 / slides, 1_000_000
    rates, cells = cohort(rng, many, heavy)
    truth = false_positives(rng, rates, cells, np.arange(many), 1).sum() / cells.sum()
    arms = (arm("arm", rng, *cohort(rng, slides, heavy), fits, 1) for _ in range(trials))
    return held([resampled("clean_fp.entropy", each.slides).estimate() for each in arms], truth)


def marked_cases(rng, cases, types, missed):
    """For each case and class: its cells, and how many deviations above clean tissue it scores. Class 0 is clean."""
    cells = rng.lognormal(np.log(8000), 1, (cases, 1 + types)) * (rng.random((cases, 1 + types)) < 0.7)
    shifts = np.where(rng.random(cells.shape) < missed, 0, rng.normal(3, 0.6, cells.shape))
    cells[:, 0], shifts[:, 0] = rng.lognormal(np.log(500_000), SIZE_SD, cases), rng.normal(0, 0.3, cases)
    return cells.astype(int), shifts


def scored(rng, cells, shifts, fits, gain=0):
    """One detector's counts. It has its own luck with each artifact, and scores all artifacts `gain` higher."""
    shifts = shifts + rng.normal(0, SLIDE_SD, shifts.shape) + gain * (np.arange(shifts.shape[1]) > 0)
    above = (cells[..., None] * ndtr(shifts[..., None] - CUTS)).astype(int).tolist()
    names, slides = ["unannotated", *(f"type{index}" for index in range(1, cells.shape[1]))], []
    for case, (sizes, steps) in enumerate(zip(cells.tolist(), above, strict=True)):
        curve = CurveCounts(
            cells=dict(zip(names, sizes, strict=True)), at_or_above=dict(zip(names, steps, strict=True))
        )
        slide = slide_counts(f"c{case}", f"F{case % fits}", **dict.fromkeys(names[1:], (0, 0)))
        slides.append(slide.model_copy(update={"curve": curve}))
    return slides


def ranking(cases, types, missed, trials=2000):
    """The ranking metric's coverage and width, and how often a lead is found between equal and unequal detectors."""
    rng, fits = np.random.default_rng([cases, types]), min(4, cases // 2)
    truth = resampled(RANKED_BY, scored(rng, *marked_cases(rng, 50_000, types, missed), 1), 0).values[0]
    estimates, leads = [], []
    for _ in range(trials):
        marks = marked_cases(rng, cases, types, missed)
        one, equal, better = (resampled(RANKED_BY, scored(rng, *marks, fits, gain)) for gain in (0, 0, 0.5))
        estimates.append(one.estimate())
        outcomes = [paired_difference([one], [other])[0] for other in (equal, better)]
        leads.append([outcomes[0] != "inconclusive", outcomes[1] == "better"])
    return *held(estimates, truth), *np.mean(leads, axis=0)


def clean_row(design):
    slides, heavy, fits = design
    null, rough, power = (confirmations(*design, **more) for more in ({}, {"noise": 2}, {"drop": 6}))
    triples = " | ".join(" / ".join(f"{100 * x:.1f}" for x in each) for each in (null, rough, power))
    return "| {} | {} | {} | {:.1%} | {:.2f} | {} |".format(
        slides, "a quarter" if heavy else "one", fits, *coverage(*design), triples
    )


def ranking_row(design):
    return "| {} | {} | {:.0%} | {:.1%} | {:.2f} | {:.1%} | {:.0%} |".format(*design, *ranking(*design))


CLEAN_DESIGNS = [(4, None, 4), *((n, heavy, fits) for n in (16, 55) for heavy in (None, 0.25) for fits in (4, 1))]
RANKING_DESIGNS = [(n, types, missed) for n in (4, 16, 55) for types, missed in ((1, 0.05), (1, 0.3), (4, 0.1))]

if __name__ == "__main__":
    with ProcessPoolExecutor() as workers:
        print(*workers.map(ranking_row, RANKING_DESIGNS), "", *workers.map(clean_row, CLEAN_DESIGNS), sep="\n")
