import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cleanslide.data.robust_tissue import glass_colour, robust_mask
from sections import INKS, SIDE, drawn, scanned, section, stroke


def found_in(image, mpp=4):
    mask = robust_mask(image, mpp, glass_colour(image, mpp))
    return cv2.resize(mask.view(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0


def scan_with(trouble, density, rng):
    if trouble in INKS:
        return scanned(density + stroke(trouble, rng), rng)
    if trouble == "coverslip":
        edge = drawn(cv2.line, (20, 0), (60, SIDE), 1, 12) | drawn(cv2.line, (0, 870), (SIDE, 860), 1, 5)
        return scanned(density + 0.4 * edge[..., None] * rng.uniform(0.5, 1.5, (SIDE, SIDE, 1)), rng)
    if trouble == "dust":
        return scanned(density + 0.15 * (rng.random((SIDE, SIDE, 1)) < 0.004), rng)
    if trouble == "blur":
        return scanned(cv2.GaussianBlur(density, (0, 0), 1.3), rng)
    return scanned(density, rng, (205, 198, 188) if trouble == "dim" else (243, 242, 243))


@pytest.mark.parametrize("trouble", [None, *INKS, "coverslip", "dust", "blur", "dim"])
@pytest.mark.parametrize("kind", ["dense", "fat", "pale", "ihc", "needle", "tma"])
def test_it_finds_the_tissue_and_leaves_the_glass(kind, trouble):
    density, tissue = section(kind, rng := np.random.default_rng(0))
    found = found_in(scan_with(trouble, density, rng))
    kept, glass = (float((found & cells).sum() / tissue.sum()) for cells in (tissue, ~tissue))
    assert kept >= 0.95
    assert glass <= (0.2 if kind == "tma" and trouble in INKS else 0.1)  # Ink hides the gaps between cores.


@pytest.mark.parametrize("colour", INKS)
def test_a_ring_of_ink_that_is_drawn_closely_around_a_section_is_no_tissue(colour):
    density, tissue = section("dense", rng := np.random.default_rng(0))
    ring = drawn(cv2.ellipse, (450, 450), (390, 310), 20, 0, 360, 1, 90)
    wrong = float((found_in(scanned(density + stroke(colour, rng, ring), rng)) ^ tissue).sum() / tissue.sum())
    assert wrong < (0.15 if colour == "black" else 0.1)


@pytest.mark.parametrize("fill", [0, 14, 128, 255])
def test_an_unscanned_margin_is_no_tissue_even_where_it_cuts_through_a_section(fill):
    density, tissue = section("fat", rng := np.random.default_rng(0))
    image = scanned(density, rng)
    image[:300], image[:, 650:], tissue[:300], tissue[:, 650:] = fill, fill, False, False
    assert (found_in(image) ^ tissue).sum() < 0.06 * tissue.sum()


@pytest.mark.parametrize("trouble", [None, *INKS, "coverslip", "dust", "dim"])
def test_a_slide_with_no_section_has_no_tissue(trouble):
    assert not found_in(scan_with(trouble, np.zeros((SIDE, SIDE, 3), np.float32), np.random.default_rng(0))).any()


@pytest.mark.parametrize("kind", ["dense", "fat", "pale"])
def test_a_crop_with_no_glass_is_all_tissue(kind):
    image = scanned(section(kind, rng := np.random.default_rng(0))[0], rng)
    assert found_in(np.ascontiguousarray(image[330:570, 430:670])).mean() > 0.98


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([4, 8.5, 30]), st.integers(0, 255), st.integers(0, 255))
def test_any_small_image_gets_a_mask_of_its_shape(rows, columns, mpp, low, high):
    image = np.random.default_rng(0).integers(min(low, high), max(low, high) + 1, (rows, columns, 3), np.uint8)
    mask = robust_mask(image, mpp, glass_colour(image, mpp))
    assert (mask.dtype, mask.shape) == (bool, tuple(max(1, round(n * min(1, mpp / 8))) for n in (rows, columns)))
