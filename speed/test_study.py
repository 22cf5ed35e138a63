"""A whole kNN study of 2 pools and 4 folds, from an empty cache."""

import numpy as np
import pytest

import cleanslide
from cleanslide.cache.store import Cache
from cohorts import cohort
from figures import largest_gap
from makers import layouts_at

POOLS = ["saturation", "entropy"]
SIZES = {"small": (2560, 2048), "large": (6144, 5120)}


@pytest.fixture(scope="module", params=SIZES)
def study(request, kept, tmp_path_factory):
    """Its cases run in the order of this file, and the later ones use the first one's cache and results."""
    folder = tmp_path_factory.mktemp("study")
    return {"size": request.param, "dataset": cohort(kept, "phantom", *SIZES[request.param]), "folder": folder}


@pytest.fixture(autouse=True)
def _group(benchmark, study):
    benchmark.group = f"kNN study, {study['size']}"


def ours(study, weights, name, cache=None, precision="auto", pools=POOLS, **more):
    return cleanslide.run(
        dataset=study["dataset"],
        detector="knn:resnet18",
        params={"backbone": weights, "precision": precision},
        pools=pools,
        protocol="paper",
        out=study["folder"] / name,
        cache=study["folder"] / f"{cache or name}-cache",
        overlays=False,
        **more,
    ).results


def layouts(study):
    cache = Cache.open(study["folder"] / "first-cache")
    return layouts_at(study["dataset"], cache, "paper")


def encoded(study):
    """Each tile, as often as it was encoded."""
    files = (study["folder"] / "first-cache").glob("tiles/*/*/codes.npy")
    return [(file.parent.parent.name, code) for file in files for code in np.load(file).tolist()]


def test_cleanslide(once, benchmark, study, resnet18):
    study["results"] = once(lambda: ours(study, resnet18, "first"))
    patches = {pool: [len(each.patches(pool)) for each in layouts(study)] for pool in POOLS}
    benchmark.extra_info.update(tiles=len(encoded(study)), patches=patches)
    assert len(study["results"]) == len(POOLS)


def test_cleanslide_in_bfloat16(once, benchmark, study, resnet18):
    results = once(lambda: ours(study, resnet18, "half", precision="bfloat16"))
    benchmark.extra_info["largest gap"] = max(map(largest_gap, results, study["results"]))
    assert {result.provenance.precision for result in results} == {"bfloat16"}


@pytest.mark.parametrize("more", [{"pools": [*POOLS, "brightness"]}, {"seeds": [42, 7]}], ids=["pool", "seed"])
def test_cleanslide_with_one_more(once, benchmark, study, resnet18, more):
    before = len(encoded(study))
    once(lambda: ours(study, resnet18, "more", "first", **more))
    benchmark.extra_info["new tiles"] = len(encoded(study)) - before
    assert len(encoded(study)) == len({*encoded(study)})


@pytest.mark.parametrize("keep_features", [True, False], ids=["features kept", "encoding per fit"])
def test_patchcore_script(once, benchmark, study, resnet18, fresh, keep_features):
    from patchcore_script import score_maps

    slides = [(each.slide.pixels.slide.path, each.slide.fold, each) for each in layouts(study)]
    folds = sorted({fold for _, fold, _ in slides})
    fits = [
        (
            [(path, patch) for path, own, each in slides if own != fold for patch in each.patches(pool)],
            {path: each.windows for path, own, each in slides if own == fold},
        )
        for pool in POOLS
        for fold in folds
    ]
    made = once(lambda: [*score_maps(fits, resnet18, keep_features)])
    for number, our in enumerate(study["results"]):
        (maps := fresh()).mkdir()
        for fit in made[number * len(folds) :][: len(folds)]:
            for path, scores in fit.items():
                np.save(maps / f"{path.stem}.npy", scores)
        shared = {"dataset": study["dataset"], "cache": study["folder"] / "first-cache", "overlays": False}
        (theirs,) = cleanslide.score(maps=maps, name="script", protocol="paper", out=fresh(), **shared).results
        benchmark.extra_info[f"largest gap, {our.pool.name}"] = gap = largest_gap(our, theirs)
        assert gap < 0.002
