from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cleanslide.data.annotations.masks import read_binary_mask, read_mask
from cleanslide.data.datasets.card import ClassMarking
from cleanslide.data.slides import grid
from cleanslide.errors import BadInput
from makers import slide_of


def classes_in(tmp_path, image, **markings):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(tmp_path / "mask.png")
    mask = read_mask(tmp_path / "mask.png", {name: ClassMarking(**marking) for name, marking in markings.items()})
    return [mask.classes[label] for label in mask.labels[0]]


def paletted(indices, colours):
    image = Image.fromarray(np.uint8([indices]))
    image.putpalette(np.uint8(colours).tobytes())
    return image


@pytest.mark.parametrize(
    "image",
    [
        np.array([[False, True]]),
        np.uint8([[0, 1]]),
        np.uint8([[0, 255]]),
        np.uint16([[0, 65535]]),
        np.uint8([[[0, 0, 0], [1, 1, 1]]]),
        np.uint8([[[255, 255, 255, 0], [255, 255, 255, 90]]]),
        paletted([1, 0], [[255, 255, 255], [0, 0, 0]]),
    ],
)
def test_a_two_valued_mask_is_the_class_artifact(tmp_path, image):
    assert classes_in(tmp_path, image) == ["unannotated", "artifact"]


def test_colours_are_airaqcs_without_a_card(tmp_path):
    colours = [[5, 5, 5], [195, 0, 0], [194, 0, 0], [255, 205, 0], [255, 215, 0], [0, 255, 0], [128, 0, 128], [6, 5, 5]]
    expected = ["unannotated", "focus", "other", "pen", "bubble", "fold", "other", "other"]
    assert classes_in(tmp_path, np.uint8([colours])) == expected
    assert classes_in(tmp_path, paletted(range(8), colours)) == expected


def test_a_card_gives_values_to_grey_masks_and_palette_indices(tmp_path):
    card = {"Focus": {"value": 1}, "ignore": {"value": 2}}
    expected = ["unannotated", "focus", "ignore", "other"]
    assert classes_in(tmp_path, np.uint8([[0, 1, 2, 3]]), **card) == expected
    assert classes_in(tmp_path, paletted(range(4), [[255, 255, 255]] * 4), **card) == expected
    assert read_mask(tmp_path / "mask.png", {"focus": ClassMarking(value=1)}).unclaimed == ["2", "3"]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.uint8([[0, 85, 170]]), "grey values 85, 170, and no class claims them"),
        (np.uint8([[[255, 255, 255]] * 2 + [[255, 0, 0]]]), r"mostly \(255, 255, 255\)"),
        (np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]), "black on transparent"),
    ],
)
def test_a_mask_that_could_mean_several_things_is_refused(tmp_path, image, message):
    with pytest.raises(BadInput, match=message):
        classes_in(tmp_path, image)


@given(st.integers(16, 90), st.integers(16, 90), st.integers(1, 200), st.integers(1, 200), st.integers(0, 99))
def test_the_grid_equals_a_cell_by_cell_reading(width, height, columns, rows, seed):
    slide = slide_of(width, height)
    scores = np.random.default_rng(seed).random((rows, columns))
    if scores.shape == slide.grid:
        width, height = columns * 8, rows * 8
    nearest, touched, averaged = (
        grid.nearest(scores, slide),
        grid.touched(scores > 0.98, slide),
        grid.averaged(scores, slide),
    )

    def pixels(cell, length, side):
        """Those that overlap the cell, the one at its centre, and those centred in it, in whole numbers."""
        start, stop = 8 * cell * length, 8 * (cell + 1) * length
        overlap = [p for p in range(length) if p * side < stop and (p + 1) * side > start]
        centre = (start + stop) // (2 * side)
        within = [p for p in overlap if 2 * start <= (2 * p + 1) * side < 2 * stop]
        return overlap, centre, within if 8 * length > side else [centre]

    for row, column in np.ndindex(slide.grid):
        down, across = pixels(row, rows, height), pixels(column, columns, width)
        assert touched[row, column] == (scores[np.ix_(down[0], across[0])] > 0.98).any()
        assert nearest[row, column] == scores[down[1], across[1]]
        assert averaged[row, column] == pytest.approx(scores[np.ix_(down[2], across[2])].mean())


def test_rounding_of_a_masks_size_is_allowed_but_a_turned_mask_is_not():
    slide = slide_of(10_000, 7_000)
    for shape in [(7_000, 10_000), (437, 625), (28, 40), (7, 10), (27, 39)]:
        grid.check_aspect(Path("mask.png"), shape, slide)
    for shape in [(625, 437), (460, 625)]:
        with pytest.raises(BadInput, match="another aspect ratio"):
            grid.check_aspect(Path("mask.png"), shape, slide)


@pytest.mark.parametrize("name", ["pen_black", "pen_green", "he_coverslip_edge"])
def test_real_masks_mark_what_their_pixels_do(samples, name):
    path = samples / f"masks/{name}_mask.png"
    assert np.array_equal(read_mask(path, {}).labels > 0, np.asarray(Image.open(path).convert("L")) > 0)


DOCS_CARD = {"focus": {"value": 85}, "pen": {"colour": (0, 0, 255)}, "ignore": {"value": 1}}


@pytest.mark.parametrize(
    ("image", "card", "expected"),
    [
        (np.uint8([[[0, 0, 0], [1, 0, 0]]]), {"pen": {"colour": (1, 0, 0)}}, ["pen"]),
        (np.uint8([[[0, 0, 0], [1, 1, 1], [85, 85, 85], [0, 0, 255]]]), DOCS_CARD, ["ignore", "focus", "pen"]),
        (paletted([0, 2], [[0, 0, 0], [9, 9, 9], [0, 0, 255]]), DOCS_CARD, ["pen"]),
        (paletted([0, 1], [[0, 0, 0], [0, 0, 0]]), {}, ["artifact"]),
    ],
)
def test_faint_and_mixed_markings_are_not_lost(tmp_path, image, card, expected):
    assert classes_in(tmp_path, image, **card) == ["unannotated", *expected]


@pytest.mark.parametrize(
    ("image", "card", "message"),
    [
        (np.uint8([[[0, 0, 0], [1, 0, 0]]]), {}, r"only in \(1, 0, 0\)"),
        (paletted([0, 1], [[0, 0, 0], [0, 0, 255]]), DOCS_CARD, "indices and colours name different classes"),
        (paletted([0, 0, 1], [[68, 1, 84], [253, 231, 37]]), {}, "must be 0, black or transparent"),
    ],
)
def test_a_mask_is_never_silently_all_clean_or_all_marked(tmp_path, image, card, message):
    with pytest.raises(BadInput, match=message):
        classes_in(tmp_path, image, **card)


def test_a_binary_mask_needs_a_background(tmp_path):
    paletted([0, 1], [[0, 0, 0]] * 2).save(tmp_path / "indices.png")
    assert read_binary_mask(tmp_path / "indices.png", two_valued=True).tolist() == [[False, True]]
    paletted([0, 1], [[68, 1, 84], [253, 231, 37]]).save(tmp_path / "viridis.png")
    with pytest.raises(BadInput, match="has no background"):
        read_binary_mask(tmp_path / "viridis.png", two_valued=False)
