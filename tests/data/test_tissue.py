import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cleanslide.artifact.pools.layout import scoring_windows
from cleanslide.data.local_entropy import textured
from cleanslide.data.otsu import otsu
from cleanslide.data.tissue import entropy_mask, entropy_size, find_tissue, saturation_masks, teal_ink
from cleanslide.errors import BadInput
from makers import pixels_of, slide_of, tissue_pixels, write_pyramid


def test_black_ink_is_scored_but_never_pooled():
    glass, pink, black = [243, 243, 243], [230, 120, 180], [30, 30, 30]
    for_pools, for_windows = saturation_masks(np.uint8([[glass, pink, black, [60, 60, 60]]]))
    assert for_pools[0, :3].tolist() == [False, True, False]
    assert for_windows[0, :3].tolist() == [False, True, True]


def test_teal_is_a_range_of_hue_saturation_and_value():
    teal, green, blue, pale, bright = [0, 128, 128], [0, 128, 60], [0, 60, 128], [150, 200, 200], [0, 235, 235]
    assert teal_ink(np.uint8([[teal, green, blue, pale, bright]])).tolist() == [[True, False, False, False, False]]


def test_entropy_equals_lazyslides_own_pipeline(tmp_path):
    import lazyslide
    import shapely

    image = np.full((600, 800, 3), 243, np.uint8)
    image[60:540, 60:700] = tissue_pixels(0, 800, 800)[:480, 160:]
    image[200:400, 200:500] = 243
    image[260:340, 300:400] = image[100:180, 100:200]  # An island in the hole.
    image[560:566, 760:766] = image[100:106, 100:106]  # A speck, too small to keep.
    slide = lazyslide.open_wsi(write_pyramid(tmp_path / "a.tiff", image, 4.0), reader="openslide")
    lazyslide.pp.find_tissues(slide, level=0, method="entropy", invert_check=False)
    y, x = np.indices(image.shape[:2])
    theirs = shapely.intersects_xy(shapely.union_all(slide["tissues"].geometry.values), x, y)
    assert theirs[300, 350]
    assert not theirs[300, 250]
    assert np.array_equal(entropy_mask(image), theirs)


def test_a_tightly_cropped_image_is_not_turned_inside_out():
    image = tissue_pixels(0, 800, 800)[:400, 200:600].copy()
    image[150:250, 150:250] = 243
    mask = entropy_mask(image)
    assert mask[:100].mean() > 0.99
    assert not mask[170:230, 170:230].any()


def test_the_entropy_scale_depends_on_the_slide_alone():
    assert entropy_size(slide_of(8000, 4000)) == (2000, 1000)
    assert entropy_size(slide_of(40_000, 32_000)) == (5000, 4000)


@pytest.mark.parametrize("noise", [0, 3])
def test_bare_glass_has_no_tissue(tmp_path, cache, noise):
    glass = np.random.default_rng(0).normal(240, noise, (300, 300, 3)).clip(0, 255).astype(np.uint8)
    Image.fromarray(cv2.resize(glass, (1200, 1200))).save(tmp_path / "a.png")
    survey = find_tissue(pixels_of(tmp_path / "a.png", cache, mpp=1))
    assert not (survey.saturated | survey.saturated_or_dark | survey.entropy | survey.teal).any()


def test_a_small_biopsy_on_a_large_slide_is_found_and_the_glass_is_not(tmp_path, cache):
    pixels = np.random.default_rng(0).normal(240, 2, (1800, 1800, 3)).astype(np.uint8)
    pixels[900:940, 900:950] = tissue_pixels(0)[:40, 200:250]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    survey = find_tissue(pixels_of(tmp_path / "a.png", cache, mpp=16))
    assert survey.saturated_or_dark.sum() == pytest.approx(80 * 100, rel=0.15)
    assert survey.entropy.sum() < 2 * 80 * 100


def test_real_glass_has_no_tissue_and_entropy_keeps_more_real_fat(samples, cache):
    for path in (samples / "tissue/glass").iterdir():
        assert scoring_windows(find_tissue(pixels_of(path, cache, mpp=1)).saturated_or_dark) == []
    surveys = [find_tissue(pixels_of(path, cache, mpp=0.5)) for path in (samples / "tissue/fat").iterdir()]
    assert all(survey.entropy.mean() > 0.5 > survey.saturated.mean() for survey in surveys)


def test_a_tiled_greyscale_slide_is_refused(tmp_path, cache):
    path = write_pyramid(tmp_path / "a.tiff", tissue_pixels(0, 600, 600)[..., 1], 1.0)
    with pytest.raises(BadInput, match="greyscale"):
        find_tissue(pixels_of(path, cache))


@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([1, 3, 256]), st.integers(0, 99))
def test_the_sliding_entropy_gives_lazyslides_mask(rows, columns, shades, seed):
    from lazyslide.cv.transform import EntropyThreshold

    image = 255 - np.random.default_rng(seed).integers(0, shades, (rows, columns, 3), np.uint8)
    image[: rows // 2] = 240
    theirs = EntropyThreshold(disk_radius=4, relaxed_threshold=True, invert_check=False).apply(image)
    assert np.array_equal(textured(image), theirs)


@given(st.integers(1, 3000), st.sampled_from([1, 2, 9, 256]), st.integers(0, 999))
def test_otsus_threshold_equals_scikit_images(size, shades, seed):
    from skimage.filters import threshold_otsu

    rng = np.random.default_rng(seed)
    for image in (255 - rng.integers(0, shades, size, np.uint8), rng.gamma(2, size=size).round(shades % 5)):
        assert otsu(image) == threshold_otsu(image)
