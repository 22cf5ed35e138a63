import runpy
import shutil
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cleanslide.data import injector
from cleanslide.data.injector import FRINGE, KINDS, Spot, draw, place
from test_imports import imported_by

SIDES = {"focus": 384, "fold": 384, "pen": 512, "bubble": 256, "debris": 192}


def section(side):
    noise = np.random.default_rng(0).integers(-35, 35, (side // 4, side // 4, 1)).repeat(4, 0).repeat(4, 1)
    return (noise + np.array([205, 120, 175])).astype(np.uint8)


def drawn(kind, seed, strength=1, pixels=None, mpp=1):
    side = round(SIDES[kind] / mpp)
    pixels = section(side) if pixels is None else pixels
    return pixels, *draw(Spot(kind, strength, 0, 0, side, seed), pixels, np.ones((side, side), bool), mpp)


def test_a_copy_of_the_file_works_with_numpy_alone(tmp_path):
    copy = tmp_path / "injector.py"
    shutil.copy(injector.__file__, copy)
    assert {name.split(".")[0] for name in imported_by(copy)} - sys.stdlib_module_names == {"numpy"}
    pixels, tissue = section(2048), np.ones((2048, 2048), bool)
    changed, labels = runpy.run_path(str(copy))["inject"](pixels, tissue, np.random.default_rng(0))
    assert np.unique(labels).tolist() == [0, 1, 2, 3, 4, 5, FRINGE]
    assert np.array_equal(changed[labels == 0], pixels[labels == 0])
    assert np.array_equal(pixels, section(2048))


@settings(max_examples=40)
@given(st.sampled_from(KINDS), st.integers(0, 999))
def test_strength_changes_how_much_an_artifact_shows_and_not_where_it_is(kind, seed):
    changes, masks = [], []
    for strength in (0.25, 0.5, 1):
        before, after, labels = drawn(kind, seed, strength)
        change = np.abs(after.astype(int) - before).sum(axis=2)
        assert not change[labels == 0].any()
        changes.append(change[labels == 1 + KINDS.index(kind)].mean())
        masks.append(labels)
    assert 0 < changes[0] < changes[1] < changes[2]
    assert np.array_equal(masks[0], masks[2])
    assert masks[0].sum() == masks[0][1:-1, 1:-1].sum()


def test_folds_are_as_thin_as_real_ones_and_only_where_there_is_tissue_to_double():
    widths = []
    for seed in range(30):
        fold = drawn("fold", seed)[2] == 2
        widths.append(fold.sum() / max(cv2.minAreaRect(np.argwhere(fold).astype(np.int32))[1]))
    assert 15 < np.median(widths) < 35
    assert np.percentile(widths, 90) < 50
    assert not drawn("fold", 0, pixels=np.full((384, 384, 3), 243, np.uint8))[2].any()


def test_defocus_spreads_a_point_evenly_over_a_disc():
    point = np.zeros((384, 384, 3), np.uint8)
    point[191:194, 191:194] = 255
    profile = drawn("focus", 0, pixels=point)[1][192, 192:, 0].astype(int)
    assert profile[0] > 5
    assert np.ptp(profile[:5]) <= 1  # A Gaussian would fall from its centre.
    assert not profile[13:].any()


def test_ink_comes_in_four_colours_and_lets_the_tissue_show():
    colours = set()
    for seed in range(24):
        _, glass, labels = drawn("pen", seed, 0.5, np.full((512, 512, 3), 243, np.uint8))
        colour = glass[labels == 3].mean(axis=0)
        colours.add("black" if np.ptp(colour) < 45 else "RGB"[colour.argmax()])
    before, after, labels = drawn("pen", 0, 0.5)
    assert colours == {"R", "G", "B", "black"}
    assert np.corrcoef(before[labels == 3].sum(axis=1), after[labels == 3].sum(axis=1))[0, 1] > 0.4


@pytest.mark.parametrize("kind", KINDS)
def test_an_artifact_has_the_same_size_in_micrometres_at_any_pixel_size(kind):
    areas = [np.count_nonzero(drawn(kind, 3, mpp=mpp)[2] == 1 + KINDS.index(kind)) * mpp**2 for mpp in (1, 2, 4)]
    assert areas == pytest.approx([areas[0]] * 3, rel=0.15)


@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 99))
def test_spots_lie_on_the_slide_apart_and_off_what_is_marked(rows, columns, seed):
    y, x = np.indices((rows, columns))
    marked, taken = (x % 150 == 0) & (y % 150 == 0), np.zeros((rows, columns), int)
    spots = place(np.hypot(x / columns - 0.5, y / rows - 0.5) < 0.5, 8, np.random.default_rng(seed), avoid=marked)
    for spot in spots:
        taken[spot.box] += 1
    assert (taken == 1).sum() == sum(spot.side**2 for spot in spots)
    assert not taken[marked].any()
    if min(rows, columns) >= 400:
        assert {(spot.kind, spot.strength) for spot in spots} == {(k, s) for k in KINDS for s in (0.25, 0.5, 1)}


def test_a_tissue_mask_that_differs_by_a_few_cells_gives_the_same_spots():
    y, x = np.indices((600, 800))
    distance = np.hypot(x - 400, y - 300)
    one, other = (place(distance < radius, 8, np.random.default_rng(0)) for radius in (280.0, 280.002))
    assert 0 < (distance < 280.002).sum() - (distance < 280).sum() < 30
    assert one == other
