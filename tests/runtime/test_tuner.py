"""Half precision on the CPU, where it takes the same path as on a GPU but for compiling."""

import numpy as np
import pytest
import torch

import cleanslide
from cleanslide.runtime.worker.tuner import TOLERANCE, Tuner, disagreement
from makers import write_detector

# Its scores are the input's red, beside an offset that passes through the tuned block too.
OFFSET = """
import torch

class Detector:
    def __init__(self, tuner, offset, precision="auto"):
        self.block, self.offset = torch.nn.Linear(1, 1), offset
        self.block.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
        sys.modules[tuner.__module__].TRIED["cpu"] = "float16"  # As on a GPU.
        self.tuned = tuner.tune("all", [self.block], lambda: self.red(tuner.sample[None]).ravel(), precision)

    @torch.no_grad()
    def red(self, windows):
        return self.block(torch.tensor(windows[:, 4::8, 4::8, :1]) / 7 + self.offset)[..., 0].numpy()

    def score(self, windows, seeds):
        return self.tuned(lambda: -self.red(windows))
"""


def test_disagreement_is_error_over_the_spread_between_rows():
    exact = np.array([[100.0, 7], [104, 7]])  # The first column's variance is 4, and the second's 0.
    assert disagreement(exact, exact + 0.1) == pytest.approx(0.1 / 2**0.5)
    assert not disagreement(exact, exact * np.nan) <= TOLERANCE


def test_half_precision_runs_where_it_agrees_and_float32_where_the_signal_drowns(run, tmp_path):
    folder = write_detector(tmp_path / "offset", OFFSET, 'tuner = true\npreload = ["torch"]')

    def result(**params):
        return run(folder, params=params).results[0]

    plain, drowned, forced = (result(offset=2000, precision=name) for name in ("float32", "auto", "float16"))
    assert [each.provenance.precision for each in (plain, drowned, forced)] == ["float32", "float32", "float16"]
    assert drowned.folds == plain.folds != forced.folds
    assert result(offset=0).provenance.precision == "float16"
    with pytest.raises(cleanslide.RunFailed, match="precision is 'half', and must be one of auto, float32"):
        result(offset=0, precision="half")


def test_an_input_that_overflows_is_done_again_in_float32():
    block, ran = torch.nn.Linear(1, 1, bias=False).requires_grad_(False), set()
    block.weight.fill_(2)

    def doubled(*values):
        return lambda: block(torch.tensor(values)[:, None]).numpy()

    tuned = Tuner(None, ran).tune("all", [block], doubled(1.0, 2.0), "float16")
    assert (tuned(doubled(2049.0)).item(), ran) == (4096, {("all", "float16")})
    assert (tuned(doubled(40_000.0, 2049.0)).tolist(), len(ran)) == ([[80_000], [4096]], 2)
    assert doubled(2049.0)().item() == 4098  # Outside a tuned call, the network is as it was.
