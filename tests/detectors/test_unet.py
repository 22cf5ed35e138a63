import cleanslide
from cleanslide.data import injector
from makers import ROOT


def test_it_ships_the_benchmarks_own_injector():
    assert (ROOT / "detectors/unet/injector.py").samefile(injector.__file__)


def test_it_finds_artifacts_after_a_short_training():
    trial = cleanslide.debug(dataset="smoke", detector="unet", pool="robust", params={"steps": 120})
    assert trial.maps["smoke-2"].shape == (5, 256, 384)
    assert min(trial.metrics[f"auroc_by_class.{kind}"] for kind in ("pen", "bubble")) > 0.8
