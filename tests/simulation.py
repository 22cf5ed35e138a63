"""How often intervals and verdicts are wrong, on made-up clean slides. `python tests/simulation.py` prints the table.

Most slides have a clean FP near 0.01, and some have 0.47, as one of the paper's four has. A fit's seed scales all the
slides of its fold, and each slide has noise of its own. False positives come in blobs.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np

from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.pairwise import Ratio, default_criteria
from cleanslide.artifact.criteria.verdict import judge
from cleanslide.artifact.metrics import METRICS, CellSample
from cleanslide.results.bootstrap import RESAMPLES
from makers import result_of, slide_counts

HEAVY_RATE, LIGHT_MEDIAN, LIGHT_SD = 0.47, 0.01, 1.2
SIZE_SD, BLOB_CELLS = 0.7, 200
FIT_SD, SLIDE_SD = 0.15, 0.3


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
    """The shares of pairs that are confirmed: by the paper's row 1, by the three default criteria, and by our rule."""
    rng, confirmed = np.random.default_rng([slides, fits, drop]), []
    for _ in range(trials):
        rates, cells = cohort(rng, slides, heavy)
        old, new = arm("old", rng, rates, cells, fits, noise), arm("new", rng, rates / drop, cells, fits, noise)
        verdict = judge(old, new, default_criteria(), None)
        by_ratio = Ratio().test(old, new, ())[0] == "met"
        confirmed.append([by_ratio, verdict.outcome == "confirmed", verdict.strict.outcome == "confirmed"])
    return np.mean(confirmed, axis=0)


def coverage(slides, heavy, fits, trials=2000):
    """How often the 95% interval of clean FP holds that of all such slides and seeds."""
    rng, heavy, many = np.random.default_rng([slides, fits]), heavy or 1 / slides, 1_000_000
    rates, cells = cohort(rng, many, heavy)
    truth = false_positives(rng, rates, cells, np.arange(many), 1).sum() / cells.sum()
    arms = (arm("arm", rng, *cohort(rng, slides, heavy), fits, 1) for _ in range(trials))
    estimates = [
        METRICS.compute("clean_fp.entropy", CellSample.resampled(each.slides, RESAMPLES)).estimate() for each in arms
    ]
    return np.mean([each.low <= truth <= each.high for each in estimates])


def row(design):
    slides, heavy, fits = design
    null, rough, power = (confirmations(*design, **more) for more in ({}, {"noise": 2}, {"drop": 6}))
    cells = [f"{coverage(*design):.0%}", *(" / ".join(f"{100 * x:.1f}" for x in each) for each in (null, rough, power))]
    return f"| {slides} | {'a quarter' if heavy else 'one'} | {fits} | {' | '.join(cells)} |"


if __name__ == "__main__":
    designs = [
        (4, None, 4),
        *((slides, heavy, fits) for slides in (16, 55) for heavy in (None, 0.25) for fits in (4, 1)),
    ]
    with ProcessPoolExecutor() as workers:
        print(*workers.map(row, designs), sep="\n")
