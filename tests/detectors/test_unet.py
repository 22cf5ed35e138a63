import numpy as np

import cleanslide
from cleanslide.data import injector
from makers import ROOT


def test_it_ships_the_benchmarks_own_injector():
    assert (ROOT / "detectors/unet/injector.py").samefile(injector.__file__)


def test_it_keeps_the_contract():
    validation = cleanslide.validate("unet", params={"steps": 8})
    assert {check.name for check in validation.checks if check.outcome in ("failed", "skipped")} == {"encoders"}


def test_it_learns_the_types_from_a_short_training():
    trial = cleanslide.debug(dataset="smoke", detector="unet", pool="robust", params={"steps": 120})
    assert trial.maps["smoke-2"].shape == (5, 256, 384)
    assert min(trial.metrics[f"auroc_by_class.{kind}"] for kind in ("pen", "bubble", "fold")) > 0.9
    assert trial.metrics["typed_dice.pen"] > 0.5
    assert np.isfinite(trial.maps["smoke-2"][:, 128, 192]).all()
