"""Made-up results with curves. `python tests/many_results.py FOLDER RESULTS SLIDES` writes some."""

import sys
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

from cleanslide.artifact.metrics import measure
from cleanslide.artifact.slide_counts import CurveCounts, FoldRule
from cleanslide.cache.digests import digest, slug
from makers import result_of, slide_counts, write_result

TYPES = ("focus", "fold", "pen", "bubble")
THRESHOLDS = -ndtri(np.geomspace(1e-4, 0.99, 64))


def scored(arm, skill, seed=42, slides=24, false=0.1, wobble=0.3, **changes):
    """Clean tissue scores N(0, 1), and artifacts `skill` higher, give or take `wobble` by slide. A third are clean."""
    rng, made = np.random.default_rng([seed, *arm.encode()]), []
    for number in range(slides):
        kinds = (TYPES[number // 4 % 4], TYPES[(number // 4 + 1) % 4]) if number % 3 else ()
        means = {"unannotated": 0} | {kind: skill + rng.normal(0, wobble) for kind in kinds}
        cells = {name: 1000 if name in kinds else 10_000 for name in means}
        found = {kind: (round(1000 * ndtr(means[kind] - 1)), 1000) for kind in kinds}
        above = {
            name: np.round(cells[name] * ndtr(mean - THRESHOLDS)).astype(int).tolist() for name, mean in means.items()
        }
        flagged = round(10_000 * false * rng.uniform(0.8, 1.2))
        slide = slide_counts(f"s{number:03}", f"F{number % 4 + 1}", false=flagged, **found)
        made.append(slide.model_copy(update={"curve": CurveCounts(cells=cells, at_or_above=above)}))
    terms = {"folds": {slide.name: slide.fold for slide in made}}
    fields = {
        "slides": made,
        "metrics": measure(made, "paper"),
        "folds": [
            FoldRule(name=f"F{number}", percentiles={}, thresholds=THRESHOLDS.tolist()) for number in range(1, 5)
        ],
        "protocol": terms | {"digest": digest(terms)},
        "detector": {"name": arm, "digest": arm, "output": "scores"} | changes.pop("detector", {}),
    }
    return result_of(arm, [], seed, **fields | changes)


def stored(folder, *results):
    for result in results:
        write_result(result, folder / "results" / f"{slug(result.arm)}.seed{result.seed}.json")
    return folder


if __name__ == "__main__":
    count, slides = map(int, sys.argv[2:])
    for index in range(count):
        stored(
            Path(sys.argv[1]),
            scored(f"arm-{index}", 0.5 + 2.5 * index / count, slides=slides, false=0.3 / (1 + index % 7)),
        )
