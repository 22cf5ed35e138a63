from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.artifact.pools.layout import Layout, pool_patches, scoring_windows
from cleanslide.artifact.pools.patch_stats import reduced
from cleanslide.artifact.pools.pool import PoolSpec, build_pool
from cleanslide.artifact.protocol import PoolRule
from cleanslide.data.tissue import clear_pixels
from makers import DARKNESS, HEIGHT, WIDTH, dataset_at, write_detector


def test_windows_add_a_row_and_column_at_the_edge_and_patches_do_not():
    tissue = np.ones((150, 300), bool)  # 2,400 x 1,200 px.
    assert scoring_windows(tissue) == [(x, y) for y in (0, 176) for x in (0, 1024, 1376)]
    assert pool_patches(tissue, ~tissue) == [(0, 0), (512, 0), (1024, 0)]
    assert scoring_windows(np.ones((128, 256), bool)) == [(0, 0), (1024, 0)]


@pytest.mark.parametrize(("cells", "windows", "patches"), [(1638, 0, 0), (1639, 1, 0), (8191, 1, 0), (8192, 1, 1)])
def test_a_window_needs_a_tenth_of_tissue_and_a_patch_half(cells, windows, patches):
    tissue = (np.arange(128 * 128) < cells).reshape(128, 128)
    assert len(scoring_windows(tissue)) == windows
    assert len(pool_patches(tissue, np.zeros_like(tissue))) == patches


def test_clear_space_is_measured_after_averaging():
    patch = np.full((1024, 1024, 3), 228, np.uint8)  # 3 x -log10(228 / 255) = 0.146
    patch[:256] = 227  # 0.152
    patch[256:512, ::4] = 100  # Clear in three pixels of four, but not on average.
    assert clear_pixels(reduced(patch)).mean() == 0.5


def test_clear_space_against_a_slides_own_glass_does_not_depend_on_the_scans_brightness():
    patch = np.uint8([[[245] * 3, [230] * 3, [224] * 3, [200, 120, 180]]])
    for dimming in (1, 0.92, np.array([1, 0.9, 0.8])):
        found = clear_pixels(np.uint8(np.round(patch * dimming)), np.full(3, 245) * dimming)
        assert found.tolist() == [[True, True, False, False]]


def test_balancing_weighs_a_patch_by_its_slides_count():
    def layout(name, count):
        slide = SimpleNamespace(identity=name, control=None)
        return SimpleNamespace(slide=slide, clean_patches=lambda *_: ((0, 0),) * count)

    pool = build_pool(
        PoolSpec(PoolRule(tissue="entropy", balance=0.5)), [layout("a", 4), layout("b", 16), layout("c", 0)]
    )
    assert [share.weight for share in pool.shares] == pytest.approx([20 / 6 / 2, 20 / 6 / 4])


def test_regions_leave_out_teal_ink_unreviewed_cells_and_glass(own_cohort, cache):
    pixels = np.array(Image.open(own_cohort / "s0.png"))
    pixels[200:400, 400:600] = pixels[200:400, 400:600, 1:2] * [0.1, 1, 1]
    Image.fromarray(pixels).save(own_cohort / "s0.png")
    unreviewed, given = np.zeros((2, HEIGHT // 16, WIDTH // 16), np.uint8)
    unreviewed[:8, -8:], given[:, :96] = 7, 3
    Image.fromarray(unreviewed).save(own_cohort / "a.png")
    Image.fromarray(given).save(own_cohort / "t.png")
    (own_cohort / "dataset.toml").write_text("classes.ignore.value = 7")
    (own_cohort / "slides.csv").write_text("slide,annotation,tissue,mpp\ns0.png,a.png,t.png,1")
    layout = Layout.of(dataset_at(own_cohort, cache).slides[0], cache)
    layout.entry.ensure(layout.make)

    def regions_at(x, y):
        return [
            name for name in ("entropy", "saturation", "annotator", "ranked") if layout.region(name)[y // 8, x // 8]
        ]

    assert regions_at(1000, 300) == ["entropy", "saturation", "annotator", "ranked"]
    assert regions_at(500, 300) == ["saturation", "annotator", "ranked"]
    assert regions_at(1800, 300) == ["entropy", "saturation", "ranked"]
    assert regions_at(40, 300) == ["annotator"]
    assert regions_at(2000, 50) == []
    assert layout.slide.truth.clean
    assert layout.patches("given") == ((0, 0), (512, 0), (0, 512), (512, 512), (1024, 512))


def test_a_results_pool_is_the_other_folds_patches(run, cohort):
    pool = run("texture", pools=["saturation"]).results[0].pool
    # Only the top row of patches is half saturated, and ink takes the last of its three on each odd slide.
    assert {fold: size.patches for fold, size in pool.folds.items()} == {"A": 10, "B": 10, "C": 10}
    shares = []
    for number in range(6):
        image = np.asarray(Image.open(cohort / f"s{number}.png"))
        for x in (0, 512) if number % 2 else (0, 512, 1024):
            small = image[:1024, x : x + 1024].reshape(256, 4, 256, 4, 3).mean(axis=(1, 3))
            shares.append((-np.log10(small / 255).sum(axis=2) < 0.15).mean())
    assert pool.whole.clear_space == pytest.approx(np.mean(shares), abs=1e-3)


def test_an_empty_pool_is_bad_input_and_nothing_is_encoded(run, own_cohort, warm):
    Image.new("L", (WIDTH, HEIGHT), 255).save(own_cohort / "all.png")
    (own_cohort / "slides.csv").write_text("slide,annotation,fold,mpp\ns0.png,clean,A,1\ns1.png,all.png,B,1")
    with pytest.raises(cleanslide.BadInput) as raised:
        run("texture", dataset=own_cohort, pools=["saturation", "entropy"])
    assert ["is empty for fold A." in problem for problem in raised.value.problems] == [True, True]
    assert not (warm / "tiles").exists()


def test_pools_that_the_list_shows_to_be_empty_are_reported_with_the_other_problems(run, own_cohort, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,annotation,case,mpp\ns0.png,clean,p,1\ns2.png,clean,p,")
    with pytest.raises(
        cleanslide.BadInput, match=r"(?s)one fold or case.*needs a mask in the column 'tissue'.*pixel size"
    ):
        run("texture", dataset=own_cohort, pools=["given"])
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns0.png,clean,1")
    unfitted = run(write_detector(tmp_path / "dark", DARKNESS), dataset=own_cohort).results[0]
    assert unfitted.metrics.clean_fp["entropy"].n == 1


def test_blank_slides_and_specks_are_named_and_counted_nowhere(run, own_cohort):
    glass = np.full((HEIGHT, WIDTH, 3), 243, np.uint8)
    Image.fromarray(glass).save(own_cohort / "s0.png")
    glass[500:570, 500:570] = np.asarray(Image.open(own_cohort / "s2.png"))[500:570, 500:570]
    Image.fromarray(glass).save(own_cohort / "s2.png")
    result = run("texture", dataset=own_cohort, overlays=True).results[0]
    assert result.notes == ["These slides have too little tissue, and are in no pool or metric: s0, s2."]
    assert result.metrics.clean_fp["entropy"].n == 1


def test_real_fat_too_pale_to_score_still_enters_the_entropy_pool_and_dusty_glass_enters_none(samples, cache, tmp_path):
    files = sorted((samples / "tissue/fat").iterdir()) + sorted((samples / "tissue/glass").iterdir())
    (tmp_path / "slides.csv").write_text("slide,annotation,mpp\n" + "\n".join(f"{file},clean,1" for file in files))
    found = []
    for slide in dataset_at(tmp_path, cache).slides:
        layout = Layout.of(slide, cache)
        layout.entry.ensure(layout.make)
        found.append(
            (slide.pixels.slide.path.parent.name, len(layout.patches("saturation")), len(layout.patches("entropy")))
        )
    assert found.count(("fat", 0, 1)) >= 6
    assert found.count(("glass", 0, 0)) == 3
