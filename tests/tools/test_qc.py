import csv
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import cleanslide
from cleanslide.artifact.pools.layout import Layout
from cleanslide.cache.store import Cache
from cleanslide.data.annotations.truth import read_truth
from cleanslide.data.datasets.card import Card
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput
from cleanslide.tools.qc.fit import is_pickle
from cleanslide.tools.qc.flags import geojson_of
from makers import ROOT, cli, dataset_at, tissue_pixels, write_detector, write_pyramid

MODEL_1 = ROOT / "tests/fixtures/model-v1"  # As first released. Never rewrite it.
BATCHWISE = """
class Detector:
    def __init__(self, table=None):
        self.offset = float(table.read_text()) if table else 0
    def score(self, windows, seeds):
        return self.offset + windows.mean() / 100 - windows[:, ::8, ::8].mean(axis=3)
"""


@pytest.fixture
def fit(cohort, warm, tmp_path):
    def fit(detector="texture", **arguments):
        return cleanslide.fit(
            detector=detector, **{"dataset": cohort, "out": tmp_path / "model", "workers": 1} | arguments
        )

    return fit


def rows_in(folder):
    with (folder / "slides.csv").open(encoding="utf-8-sig") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def contents(folder, pattern="*"):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob(pattern) if file.is_file()}


@given(st.integers(0, 10**6), st.sampled_from([0.2427, 0.5, 1, 2]), st.booleans(), st.sampled_from([0, 1.5]))
def test_geojson_read_back_as_an_annotation_is_the_same_mask(tmp_path_factory, seed, mpp, bounded, blur):
    folder, size = tmp_path_factory.mktemp("shapes"), (round(243 / mpp), round(165 / mpp))
    bounds = (round(40 / mpp), round(16 / mpp), round(200 / mpp), round(140 / mpp)) if bounded else None
    slide = Slide(Path("a.tif"), None, (size,), (1.0,), mpp, 0, (243, 165), bounds=bounds)
    flags = np.zeros(slide.grid, bool)
    flags[slide.scanned_cells] = (gaussian_filter(np.random.default_rng(seed).normal(size=slide.grid), blur) > 0)[
        slide.scanned_cells
    ]
    (file := folder / "a.geojson").write_bytes(geojson_of(flags, slide))
    assert all(shapely.geometry.shape(each["geometry"]).is_valid for each in json.loads(file.read_text())["features"])
    assert np.array_equal(read_truth(slide, file, None, Card(), Cache(folder)).labels() > 0, flags)


def test_geojson_has_holes_and_counts_from_the_scan_bounds():
    slide = Slide(Path("a.tif"), None, ((320, 320),), (1.0,), 0.25, 0, (80, 80), bounds=(64, 32, 256, 288))
    flags = np.zeros((10, 10), bool)
    flags[2:7, 3:8], flags[4, 5] = True, False
    (feature,) = json.loads(geojson_of(flags, slide))["features"]
    ring = shapely.geometry.shape(feature["geometry"])
    assert (ring.bounds, ring.interiors[0].bounds) == ((32, 32, 192, 192), (96, 96, 128, 128))
    assert feature["properties"]["objectType"] == "annotation"
    assert json.loads(geojson_of(flags & False, slide))["features"] == []


SHIFTING = """
class Detector:
    def fit(self, pool, seed):
        self.offset = 1000.0 * int(sum({int(patch[0, 0, 2] & 7) for patch in pool}))

    def score(self, windows, seeds):
        slide = windows[:, :1, :1, 2] & 7
        return self.offset + 20.0 * (slide == 4) - windows.reshape(-1, 128, 8, 128, 8, 3).mean(axis=(2, 4, 5))

    def save(self, folder):
        np.save(folder / "offset.npy", self.offset)

    def load(self, folder):
        self.offset = np.load(folder / "offset.npy")
"""


def unannotated_scores(cohort, cache, folder):
    layouts = {slide.name: Layout.of(slide, cache) for slide in dataset_at(cohort, cache).slides}
    return {
        name: np.load(folder / f"maps/{name}.npy")[each.region("ranked") & (each.slide.truth.labels() == 0)]
        for name, each in layouts.items()
    }


def test_each_rate_is_from_a_threshold_that_other_cases_chose(fit, cohort, cache, tmp_path):
    model = fit(detector := write_detector(tmp_path / "dark", BATCHWISE.replace("windows.mean() / 100", "0")))
    cleanslide.apply(model.folder, cohort, out=tmp_path / "qc")
    scores, expected = unannotated_scores(cohort, cache, tmp_path / "qc"), model.record.expected
    for name, own in scores.items():
        others = np.concatenate([values for other, values in scores.items() if other != name])
        assert expected.fp_by_slide[name] == np.mean(own > np.quantile(others, 0.95, method="higher"))
    assert model.record.rule.threshold == np.quantile(np.concatenate([*scores.values()]), 0.95, method="higher")
    assert f"Sensitivity to artifact: {expected.sensitivity['artifact'].value:.1%}" in str(model)
    assert fit(detector, fp=0.01, out=tmp_path / "strict").record.rule.threshold > model.record.rule.threshold


def test_the_threshold_holds_for_the_saved_fit_though_each_fit_has_its_own_scale(fit, cohort, cache, tmp_path):
    """Slide 4 scores higher than the rest, so a threshold from its neighbour flags far more of it than 5%."""
    model = fit(write_detector(tmp_path / "shifting", SHIFTING))
    applied = cleanslide.apply(model.folder, cohort, out=tmp_path / "qc").slides
    scores, record = unannotated_scores(cohort, cache, tmp_path / "qc"), model.record
    chosen_on = np.concatenate([scores[name] for name in record.threshold_from])
    assert np.mean(chosen_on > record.rule.threshold) == pytest.approx(0.05, abs=1e-3)
    assert [0.02 < each.flagged_share < 0.1 for each in applied if each.name in ("s0", "s2")] == [True, True]
    assert (record.expected.fp_by_slide["s4"] > 0.2, record.expected.fp.value > 0.07) == (True, True)
    assert "by slide: from 0.0% to" in str(model)


@pytest.mark.parametrize(("slides", "known"), [(4, 4), (2, 0)])
def test_folds_of_one_case_are_drawn_again_and_too_few_cases_give_no_rate(fit, own_cohort, tmp_path, slides, known):
    rows = "".join(f"s{n}.png,{f'masks/s{n}.png' if n % 2 else 'clean'},F{n},1\n" for n in range(slides))
    (own_cohort / "slides.csv").write_text("slide,annotation,fold,mpp\n" + rows)
    model = fit(dataset=own_cohort)
    assert (len(model.record.expected.fp_by_slide), "its rates are unknown" in str(model)) == (known, not known)
    assert cleanslide.apply(model.folder, own_cohort, out=tmp_path / "qc")


def test_a_slide_that_is_mostly_flagged_gets_a_caution_even_if_its_stain_is_familiar(fit, cohort, tmp_path):
    model = fit(write_detector(tmp_path / "odd", SHIFTING.replace("20.0 * (slide == 4)", "500.0 * (slide == 7)")))
    pixels = np.array(Image.open(cohort / "s0.png"))
    pixels[..., 2] |= 7
    Image.fromarray(pixels).save(tmp_path / "new.png")
    new, old = cleanslide.apply(
        model.folder, [tmp_path / "new.png", cohort / "s0.png"], mpp=1, out=tmp_path / "qc"
    ).slides
    assert ("unlike the model's training slides" in new.caution, "100% of it is flagged" in new.caution) == (True, True)
    assert old.caution == ""


def test_a_moved_model_gives_files_that_score_takes_and_a_slide_never_depends_on_the_others(
    fit, cohort, tmp_path, monkeypatch
):
    (table := tmp_path / "table.txt").write_text("3")
    detector = write_detector(tmp_path / "own", BATCHWISE, "[weights.table]\noptional = true")
    moved = fit(detector, params={"table": table}).folder.rename(tmp_path / "moved: here")
    shutil.rmtree(detector)
    table.unlink()
    applied = cleanslide.apply(moved, cohort, out=(out := tmp_path / "all"), batch_size=5)
    shares = [each.flagged_share for each in applied.slides]
    assert (bool(applied), shares, [*rows_in(out)]) == (
        True,
        sorted(shares)[::-1],
        [each.name for each in applied.slides],
    )
    for kind in ("maps", "masks"):
        (result,) = cleanslide.score(
            dataset=cohort, maps=out / kind, name=kind, out=tmp_path / "s", overlays=False
        ).results
        assert result.incomplete is None
    flagged = {slide.name: sum(slide.point.flagged.values()) * 64e-6 for slide in result.slides}
    assert flagged == pytest.approx({each.name: each.flagged_mm2 for each in applied.slides})

    monkeypatch.setenv("CLEANSLIDE_CACHE", str(tmp_path / "elsewhere"))
    cleanslide.apply(moved, cohort / "s1.png", out=tmp_path / "one", mpp=1, batch_size=5)
    assert contents(tmp_path / "one", "s1.*") == contents(out, "s1.*") != {}


def test_bad_slides_are_listed_the_rest_are_finished_and_nothing_of_the_users_is_overwritten(tmp_path, browser):
    (folder := tmp_path / "scans").mkdir()
    write_pyramid(folder / "<b>good.tif", tissue_pixels(3), mpp=1)
    write_pyramid(folder / "glass.tif", np.full((1100, 1100, 3), 243, np.uint8), mpp=1)
    write_pyramid(torn := folder / "torn.tif", tissue_pixels(4), mpp=1, downsamples=(1, 4), compression="zlib")
    torn.write_bytes(torn.read_bytes()[:5000] + bytes(500_000) + torn.read_bytes()[505_000:])
    (folder / "junk.svs").write_text("no slide")
    Image.fromarray(tissue_pixels(5)).save(folder / "sizeless.png")
    arguments = "apply", MODEL_1, folder, folder / "gone.svs", "--out", (out := folder / "qc")
    done, rows = cli(*arguments), rows_in(out)
    assert (done.returncode, done.stderr.count("No result for")) == (1, 4)
    assert [*rows] == ["gone", "junk", "sizeless", "torn", "glass", "<b>good"]
    for name, cause in (("gone", "No such file"), ("sizeless", "with --mpp"), ("torn", "cannot read level 0")):
        assert cause in rows[name]["problem"]
    assert (rows["glass"]["flagged_share"], "No tissue" in rows["glass"]["caution"]) == ("", True)
    browser.get((out / "index.html").as_uri())
    assert browser.execute_script("return [...document.querySelectorAll('h3')].map(h => h.textContent)") == [*rows]
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [1280] * 2

    assert cli(*arguments, "--mpp", "1").stderr.count("No result for") == 3
    (out / "geojson/glass.geojson").write_text("Corrected in QuPath")
    before = contents(tmp_path / "scans")
    with pytest.raises(BadInput, match=r"geojson/glass\.geojson: was not written by cleanslide, or has been changed"):
        cleanslide.apply(MODEL_1, [folder, folder / "gone.svs"], out=out)
    with pytest.raises(BadInput, match="holds results of another model or of other slides"):
        cleanslide.apply(MODEL_1, folder / "glass.tif", out=out)
    assert contents(tmp_path / "scans") == before


def test_a_data_sets_own_list_is_not_written_over(own_cohort):
    with pytest.raises(BadInput, match="holds the slides"):
        cleanslide.apply(MODEL_1, own_cohort, out=own_cohort)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("model.json", '"format_version": 1', '"format_version": 2', "has format version 2"),
        ("model.json", '"seed"', '"sead"', "sead: unknown key"),
        ("model.json", "{", "", "not valid JSON"),
        ("detector/detector.py", "import", "import  ", "detector: is not what the model was made with"),
        ("fitted/gaussian.npz", "mean", "MEAN", "fitted: is not what the model was made with"),
    ],
)
def test_a_model_that_was_changed_is_refused(cohort, tmp_path, file, old, new, cause):
    path = shutil.copytree(MODEL_1, tmp_path / "model") / file
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(BadInput, match=cause):
        cleanslide.apply(tmp_path / "model", cohort, out=tmp_path / "out")


def test_fit_refuses_what_it_cannot_keep_and_leaves_no_folder(fit, cohort, tmp_path):
    unsaved = BATCHWISE + "    def fit(self, pool, seed): pass\n"
    pickling = unsaved + "    def load(self, f): pass\n    def save(self, f): np.save(f / 'a', np.array([{}]))\n"
    for arguments, cause in (
        ({"fp": 5}, "such as 0.05 for 5%"),
        ({"out": cohort}, "is there already"),
        ({"detector": "classifier"}, "is for the task 'tumor', and here the task is 'artifact'"),
        ({"detector": write_detector(tmp_path / "a", unsaved)}, "has no save and load"),
        ({"detector": write_detector(tmp_path / "b", pickling)}, r"saves a\.npy as a pickle"),
    ):
        with pytest.raises(BadInput, match=cause):
            fit(**arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "cache"]


def test_pickles_are_told_from_other_files(tmp_path):
    import torch

    torch.save({}, tmp_path / "torch")
    (tmp_path / "plain").write_bytes(pickle.dumps({}))
    np.savez(tmp_path / "objects", a=np.array([{}]))
    np.savez(tmp_path / "numbers", a=np.ones(3))
    (tmp_path / "empty").touch()
    assert {file.stem for file in tmp_path.iterdir() if is_pickle(file)} == {"torch", "plain", "objects"}


def test_on_a_fresh_cohort_clean_slides_get_about_the_stated_rate_and_another_centre_is_pointed_out(tmp_path):
    """The stored model is `texture`, fitted on `phantom` for 5%."""
    organs = ["lung", "breast", "stomach", "cervix"]
    for name, card, chosen in (("fresh", "", organs), ("blue", "tint = [1.6, 1, 0.7]", organs[:1])):
        (tmp_path / name).mkdir()
        (tmp_path / name / "dataset.toml").write_text(f"[generator]\nseed = 1\n{card}")
        (tmp_path / name / "slides.csv").write_text("slide,organ\n" + "".join(f"{name}-{o},{o}\n" for o in chosen))
    slides = cleanslide.apply(MODEL_1, [tmp_path / "fresh", tmp_path / "blue"], out=tmp_path / "out").slides
    fresh = [each for each in slides if each.name.startswith("fresh")]
    assert 0.025 < sum(each.flagged_mm2 for each in fresh) / sum(each.tissue_mm2 for each in fresh) < 0.1
    assert [each.name for each in slides if "its stain lies" in each.caution] == ["blue-lung"]


def test_a_crumb_of_tissue_is_scored_by_a_model_of_release_0_3(tmp_path):
    Image.fromarray(np.pad(tissue_pixels(3)[:200, 200:400], ((300,), (300,), (0,)), constant_values=243)).save(
        tmp_path / "crumb.png"
    )
    (slide,) = cleanslide.apply(MODEL_1, tmp_path / "crumb.png", mpp=1, out=tmp_path / "out").slides
    assert (slide.tissue_mm2, slide.unscored_mm2) == (pytest.approx(0.2**2, rel=0.15), 0)


def test_no_slide_is_left_out_unsaid_and_none_keeps_files_under_an_old_name(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    for day in ("one", "two"):
        (scans / day).mkdir(parents=True)
    first = write_pyramid(scans / "one/a.tif", tissue_pixels(3), mpp=1)
    cleanslide.apply(MODEL_1, scans, out=out)
    for name in ("two/a.tif", "b.qptiff", os.fsdecode(b"h\xe9.tif")):
        shutil.copy(first, scans / name)
    (scans / "c.isyntax").touch()
    applied = cleanslide.apply(MODEL_1, scans, out=out)
    assert sorted(file.stem for file in out.glob("masks/*.png")) == ["b", "one_a.tif", "two_a.tif"]
    assert ("not UTF-8" in applied.slides[0].problem, applied.notes) == (
        True,
        ["These files were not taken for slides: c.isyntax."],
    )

    (scans / "two/slides.csv").write_text("slide,mpp\n../one/a.tif,1.5\n")
    listed = cleanslide.apply(MODEL_1, [first, scans / "two"], out=tmp_path / "listed")
    assert listed.notes[0].endswith("not in its list, and were left out: a.tif.")
    assert listed.slides[0].tissue_mm2 > 2 * applied.slides[1].tissue_mm2
