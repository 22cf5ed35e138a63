"""Pins each stage's version to what it makes of fixed inputs.

If this fails, a stage's output has changed. Raise its version in cache/stages.py, so that users' caches miss, and then
put the new version and figure here. Do the same for the figures of the stages after it.
"""

import json

import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.cache.stages import STAGE_VERSIONS
from cleanslide.cache.store import Cache
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.phantom.recipes import read_recipes, sample_window
from cleanslide.errors import Problems
from makers import write_detector, write_exact_cohort

PINNED = {
    "phantom": (2, 8.9057896),
    "injected": (1, 19.521754),
    "decoded": (1, 50.8095231),
    "truth": (2, 0.0684374208),
    "tissue": (2, 141.112144),
    "layout": (2, 48.2232466),
    "patches": (2, 43.147062),
    "extracted": (1, 500.190091),
    "tiles": (2, 208.911222),
    "models": (1, 8.85731498),
    "maps": (1, 69.8602128),
    "supplied": (1, 38.792096),
    "counts": (2, 30.9755386),
    "overlays": (3, 52.6971671),
    "traces": (1, 13.8433705),
}
DETECTOR = """
def in_order(values):
    return float(np.ravel(values) @ np.cos(np.arange(np.size(values))))

class Detector:
    def encode_means(self, images):
        return images.mean(axis=(1, 2), dtype=float) + np.arange(len(images))[:, None] % 3

    def fit(self, pool, *rest):
        self.mean = in_order(pool[:]["means"]) / len(pool)

    def score(self, images, seeds):
        return (images["means"][..., 0].T - self.mean + seeds % 7 + np.arange(len(seeds))).T

    def save(self, folder):
        np.save(folder / "mean.npy", self.mean)

    def load(self, folder):
        self.mean = np.load(folder / "mean.npy")

    def compare_fits(self, folders, images, seeds):
        return {"errors": [[images["means"].mean(), seeds[0] % 7]], "differences": np.ones((1, 2, 2, 1))}
"""
STUDY = """
dataset = "."
arms = { a = { detector = "artifact", pool = "saturation" }, b = { detector = "artifact", pool = "entropy" } }
analysis = { baseline = "a", candidate = "b" }
"""


def write_inputs(folder):
    write_exact_cohort(folder)
    (folder / "study.toml").write_text(STUDY)
    tumor = 'task = "tumor"\ndataset = "."\nexperiments = [1]\n'
    tumor += "patches = { size_px = 64, per_class = 12, test_per_class = 6 }"
    (folder / "tumor.toml").write_text(tumor)
    write_detector(folder / "artifact", DETECTOR, "encoders.means.tile = 512")
    write_detector(
        folder / "tumor",
        DETECTOR.replace(" + np.arange(len(images))[:, None] % 3", ""),
        'task = "tumor"\nencoders.means = {}',
    )


def numbers_in(value):
    if isinstance(value, dict):
        return [x for key in sorted(value) if key != "cost" for x in numbers_in(value[key])]
    return (
        [x for item in value for x in numbers_in(item)]
        if isinstance(value, list)
        else [value] * isinstance(value, int | float)
    )


def arrays_in(file):
    if file.name == "entry.json":
        return [numbers_in(json.loads(file.read_text())["facts"])]
    if file.suffix in (".npy", ".npz") and file.name not in ("ids.npy", "hashes.npy", "rows.npy"):
        return [*np.load(file).values()] if file.suffix == ".npz" else [np.load(file)]
    if file.suffix in (".png", ".tiff"):
        return [Image.open(file)]
    if file.name == "features.raw":
        return [np.sort(np.fromfile(file))]
    return [np.fromfile(file, np.uint8)] if file.suffix == ".raw" else []


def figure_of(folder):
    """One number that moves with any value, and with its place."""
    arrays = [np.nan_to_num(np.ravel(array).astype(float)) for file in folder.rglob("*") for array in arrays_in(file)]
    return sum(np.arcsinh(array) @ np.linspace(1, 2, array.size) / array.size for array in arrays if array.size)


def test_a_stage_whose_output_changes_has_a_new_version(tmp_path, cache):
    (data := tmp_path / "data").mkdir()
    write_inputs(data)
    cleanslide.run(data / "study.toml", out=tmp_path / "out")
    cleanslide.analyse(data / "study.toml", out=tmp_path / "out")
    cleanslide.score(data / "study.toml", maps=data, name="given", out=tmp_path / "out", overlays=False)
    cleanslide.run(data / "tumor.toml", detector=data / "tumor", out=tmp_path / "tumor", overlays=False)
    sample_window(cache)
    (card := tmp_path / "injected").mkdir()
    (card / "dataset.toml").write_text('[injector]\nsource = "../data"')
    elsewhere, problems = Cache.open(tmp_path / "other"), Problems()
    (cache.root / "injected").mkdir()
    read_recipes(read_listing(card, card, elsewhere, problems), elsewhere)[1][0].write(cache.root / "injected")
    found = {stage: (version, figure_of(cache.root / stage)) for stage, version in STAGE_VERSIONS.items()}
    # Processors round differently in the floating-point steps of drawing and normalising.
    slack = {"phantom": 1e-4, "injected": 1e-4, "overlays": 1e-4, "extracted": 1e-5}
    assert found == {stage: (v, pytest.approx(x, rel=slack.get(stage, 1e-6))) for stage, (v, x) in PINNED.items()}
