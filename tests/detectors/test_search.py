import importlib.util

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from makers import ROOT

spec = importlib.util.spec_from_file_location("search", ROOT / "detectors/knn/search.py")
spec.loader.exec_module(search := importlib.util.module_from_spec(spec))


def clustered(seed, rows, width, spread):
    """With a small spread, hundreds of rows are closer to a tie than bfloat16 can tell."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(rng.uniform(0, 2), 1, (4, width))[rng.integers(4, size=rows + 40)]
    vectors += rng.normal(0, spread, vectors.shape)
    return np.split(np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)), [rows])


def shortfall(way, bank, queries):
    cosines = queries.astype(float) @ bank.T
    return (cosines.max(axis=1) - cosines[np.arange(len(queries)), way(bank)(queries)]).max()


@given(st.integers(0, 10**6), st.integers(1, 1500), st.sampled_from([3, 64, 1536]), st.sampled_from([0, 0.01, 0.1, 3]))
def test_sifting_in_bfloat16_loses_no_nearest_neighbour(seed, rows, width, spread):
    assert shortfall(search.sifting, *clustered(seed, rows, width, spread)) < 1e-6


def test_the_search_on_a_gpu_is_exact():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    assert shortfall(search.on_gpu, *clustered(0, 20_000, 1536, 0.1)) < 1e-6
