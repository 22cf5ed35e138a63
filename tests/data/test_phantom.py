import dataclasses
from pathlib import Path

import numpy as np
import openslide
import pytest

from cleanslide.data.annotations.masks import read_mask
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.injector import KINDS
from cleanslide.data.phantom.marks import CLASSES, LABELS
from cleanslide.data.phantom.recipes import SectionRecipe, draw_slide, read_recipes
from cleanslide.errors import Problems

CLEAN = SectionRecipe("a", "breast", (), seed=0, width_px=2048, height_px=2048)


@pytest.fixture(scope="module")
def clean():
    return draw_slide(CLEAN)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mask_is_exactly_where_the_artifacts_changed_the_slide(clean, kind):
    pixels, marks, _ = draw_slide(dataclasses.replace(CLEAN, artifacts=(kind,)))
    changed = (pixels != clean[0]).reshape(256, 8, 256, 8, 3).any(axis=(1, 3, 4))
    assert not changed[marks.labels == 0].any()
    assert changed[marks.labels == LABELS[kind]].mean() > 0.9
    assert np.unique(marks.strengths).tolist() == [0, 250, 500, 1000]


def test_a_slide_follows_its_seed(clean):
    assert not clean[1].labels.any()
    assert np.array_equal(draw_slide(CLEAN)[0], clean[0])
    assert (draw_slide(dataclasses.replace(CLEAN, seed=1))[0] != clean[0]).mean() > 0.5


def test_what_is_drawn_is_what_this_version_of_the_generator_stands_for(clean):
    """If this fails after a change to the drawing, raise `VERSIONS`: stored results rest on the old slides."""
    quarters = clean[0].reshape(2, 1024, 2, 1024, 3).mean(axis=(1, 3, 4))
    assert quarters.ravel().tolist() == pytest.approx([239.25, 223.55, 202.52, 187.72], abs=0.05)


def test_a_slide_is_a_pyramid_with_its_pixel_size_and_a_mask(tmp_path):
    recipe = dataclasses.replace(CLEAN, artifacts=("pen", "fold"))
    recipe.write(tmp_path)
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert (slide.level_downsamples, float(slide.properties["openslide.mpp-x"])) == ((1, 4, 16), 1)
        read = np.asarray(slide.read_region((0, 0), 0, (2048, 2048)).convert("RGB"))
    pixels, marks, _ = draw_slide(recipe)
    assert np.abs(read.astype(int) - pixels).mean() < 4
    mask = read_mask(tmp_path / "annotation.png", CLASSES)
    assert mask.classes == ("unannotated", "fold", "ignore", "pen")
    assert np.array_equal(mask.labels > 0, marks.labels > 0)


def test_the_cohort_is_shaped_like_the_papers(cache):
    listing, recipes = read_recipes(read_listing("phantom", Path(), cache, Problems()), cache)
    folds = {
        fold: [r for r, row in zip(recipes, listing.rows, strict=True) if row.fold == fold]
        for fold in ("F1", "F2", "F3", "F4")
    }
    assert [(len(slides), sum(not r.artifacts for r in slides)) for slides in folds.values()] == [(4, 1)] * 4
    assert [fold for fold, slides in folds.items() if any("bubble" in r.artifacts for r in slides)] == ["F2", "F3"]
    assert [r.organ for r in folds["F4"] if not r.artifacts] == ["frozen"]
