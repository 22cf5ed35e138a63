import shutil

import numpy as np
import openslide
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cleanslide
from cleanslide.cache.store import Cache
from cleanslide.data.phantom import injection
from cleanslide.data.phantom.artifacts import KINDS
from cleanslide.errors import BadInput
from makers import cli, dataset_at, pixels_of


def level_0(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")).astype(int)


@pytest.fixture(scope="module")
def injected(cohort, surveyed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("injected")
    before = {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in cohort.rglob("*")}
    cleanslide.inject(cohort, out=folder / "set", cache=shutil.copytree(surveyed, folder / "cache"), workers=1)
    assert {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in cohort.rglob("*")} == before
    return folder / "set"


def test_truth_is_exact_and_each_kind_grows_with_the_strength(injected, cohort):
    assert sorted(file.name[:2] for file in injected.glob("slides/*")) == ["s0"] * 4 + ["s2"] * 4 + ["s4"] * 4
    control = level_0(injected / "slides/s0-control.tiff")
    assert np.array_equal(control, Image.open(cohort / "s0.png"))
    labels, changes = np.asarray(Image.open(injected / "masks/s0-strength-1.png")), []
    for strength in ("0.25", "0.5", "1"):
        change = np.abs(level_0(injected / f"slides/s0-strength-{strength}.tiff") - control).max(axis=2)
        assert np.array_equal(Image.open(injected / f"masks/s0-strength-{strength}.png"), labels)
        assert not change[labels == 0].any()
        assert (change[labels > 0] > 0).mean() > 0.8
        changes.append([change[labels == label].mean() for label in (1, 2, 3, 4)])
    assert (np.diff(changes, axis=0) > 0).all()


def test_results_say_injected_and_a_slides_copies_share_a_fold(injected, run, tmp_path):
    report = run("texture", dataset=injected / "strength-1")
    (result,) = report.results
    assert result.dataset.label == "six-injected-1 (injected)"
    assert "**injected**" in (report.out / "leaderboard.md").read_text()
    assert len({(slide.case, slide.fold) for slide in result.slides}) == 3
    assert (sum(slide.clean for slide in result.slides), set(result.metrics.auroc_by_class)) == (3, set(KINDS))
    assert result.metrics.auroc_by_class["pen"].value > 0.9

    (tmp_path / "slides.csv").write_text(
        (injected / "slides.csv")
        .read_text()
        .replace("slides/", f"{injected}/slides/")
        .replace("masks/", f"{injected}/masks/")
    )
    assert dataset_at(tmp_path, Cache.open()).origin == "injected"


def test_the_seed_decides_and_nothing_is_written_over(injected, own_cohort, warm, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,mpp\ns0.png,1")
    assert "--assume-clean" in cli("inject", own_cohort, "--out", tmp_path / "0").stderr
    for seed in (0, 1):
        done = cli(
            "inject", own_cohort, "--out", tmp_path / str(seed), "--seed", seed, "--strength", 1, "--assume-clean"
        )
        assert done.returncode == 0
    masks = [(folder / "masks/s0-strength-1.png").read_bytes() for folder in (injected, tmp_path / "0", tmp_path / "1")]
    assert masks[0] == masks[1] != masks[2]
    with pytest.raises(BadInput, match=r"(?s)--kind.*--strength.*is there already"):
        cleanslide.inject(own_cohort, out=own_cohort, kinds=["dust"], strengths=[0])


def test_a_mask_that_must_be_smaller_than_its_slide_is_still_exact(cohort, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(injection, "MAX_PIXELS", 1_000_000)
    pixels = pixels_of(cohort / "s0.png", cache, mpp=1)
    tissue = np.ones(pixels.slide.grid, bool)
    spots = injection.choose_spots(tissue, list(KINDS), 0)
    injection.write_copy(pixels, tissue, spots, 2, tmp_path / "a.tiff", tmp_path / "a.png")
    marked = np.asarray(Image.open(tmp_path / "a.png")).repeat(2, 0).repeat(2, 1) > 0
    changed = (level_0(tmp_path / "a.tiff") != Image.open(cohort / "s0.png")).any(axis=2)
    assert not changed[~marked].any()
    assert changed[marked].mean() > 0.8


@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 99))
def test_spots_lie_on_the_slide_and_apart(rows, columns, seed):
    y, x = np.indices((rows, columns))
    taken = np.zeros((rows, columns), int)
    spots = injection.choose_spots(np.hypot(x / columns - 0.5, y / rows - 0.5) < 0.5, list(KINDS), seed)
    for spot in spots:
        (left, top), side = np.array(spot.corner) // 8, spot.side_px // 8
        taken[top : top + side, left : left + side] += 1
    assert (taken == 1).sum() == sum((spot.side_px // 8) ** 2 for spot in spots)
    assert min(rows, columns) < 70 or {spot.kind for spot in spots} == KINDS.keys()
