from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cleanslide.artifact.maps.curves import SortedValues
from cleanslide.artifact.maps.scoring import stitch
from cleanslide.artifact.maps.threshold import flags
from threshold_rule import our_flags, protocol_flags


def random_fold(seed, slides):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(6, (300, 60), (slides, 2))  # Some are blurred in several strips.
    maps = [ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 6)).astype(np.float32) for shape in shapes]
    regions = [ndimage.gaussian_filter(rng.normal(size=shape), 4) > -0.04 for shape in shapes]
    regions[0][:3, :3] = True
    return maps, regions


@given(seed=st.integers(0, 10**6), slides=st.integers(1, 4))
def test_the_rule_equals_a_plain_scipy_reading_of_the_protocol(tmp_path_factory, seed, slides):
    fold = random_fold(seed, slides)
    for ours, theirs in zip(our_flags(*fold, tmp_path_factory.mktemp("rule")), protocol_flags(*fold), strict=True):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1e-60, 0), (1, -1e6)])
def test_flags_do_not_change_with_the_scores_scale(tmp_path, scale, offset):
    maps, regions = random_fold(5, 3)
    plain = our_flags(maps, regions, tmp_path)
    assert any(flagged.any() for flagged in plain)
    moved = our_flags([scores.astype(float) * scale + offset for scores in maps], regions, tmp_path)
    assert all(map(np.array_equal, plain, moved))


@pytest.mark.parametrize(("value", "low", "high"), [(0.3, 0.3, 0.3), (0.3, 0.1, 0.7), (0.7, 0.1, 0.7), (9, 0.1, 0.7)])
def test_a_constant_map_flags_nothing(value, low, high):
    assert not flags(np.full((43, 61), value), np.ones((43, 61), bool), low, high).any()


@given(seed=st.integers(0, 10**6), distinct=st.sampled_from([1, 3, 10**6]))
def test_ranks_over_slides_in_memory_and_on_disk_are_exact(tmp_path_factory, seed, distinct):
    rng = np.random.default_rng(seed)
    runs = [
        np.float32(rng.integers(distinct, size=size) * rng.integers(1, 4)) for size in [1, *rng.integers(0, 2000, 5)]
    ]
    ranked = SortedValues(tmp_path_factory.mktemp("ranks"))
    with mock.patch("cleanslide.artifact.maps.curves.MAX_IN_MEMORY", 2000):
        for run in runs:
            ranked.add(run.copy())
    every = np.sort(np.concatenate(runs))
    ranks = np.array([0, len(every) - 1, *rng.integers(len(every), size=40)])
    assert np.array_equal(ranked.at(ranks), every[ranks])
    assert ranked.percentiles([65, 75]) == pytest.approx(np.percentile(every.astype(float), [65, 75]))


def test_overlapping_windows_are_averaged_and_uncovered_cells_are_nan():
    stitched = stitch({(0, 0): np.float32([[1, 2]]), (512, 0): np.float32([[6], [8]])}, (130, 200))
    assert stitched[[0, 0, 127, 127], [63, 64, 127, 191]].tolist() == [1, 4, 5, 8]
    assert np.isnan(stitched[128:]).all()
    assert np.isnan(stitched[:, 192:]).all()
