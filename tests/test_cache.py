import os
import time

import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.cache import digests, store
from makers import DARKNESS, numbers, write_detector


def test_an_entry_is_whole_or_absent(cache):
    entry = cache.entry("stage", 1)

    def fail(draft):
        (draft.path / "half").write_text("x")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        entry.ensure(fail)
    assert not entry.done
    assert not [*entry.path.parent.glob("*/")]
    entry.ensure(lambda draft: (draft.path / "whole").write_text("xy"))
    assert entry.ensure(fail).done
    (entry.path / "whole").write_text("x")
    assert not entry.done


def test_a_remembered_digest_notices_an_edit_that_keeps_size_and_date(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_SETTLED_NS", 0)
    file = tmp_path / "slide"
    file.write_text("aaaa")
    before, stat = cache.content_digest([file]), file.stat()
    assert [*cache.root.glob("digests/*")]
    time.sleep(0.05)
    file.write_text("aaab")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cache.content_digest([file]) != before


def test_a_stages_digest_follows_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_PACKAGE", tmp_path)
    (tmp_path / "stage").mkdir()
    seen = set()
    for numbers_, code in (("a", "a"), ("a", "b"), ("b", "b")):
        (tmp_path / "protocol.py").write_text(numbers_)
        (tmp_path / "stage/step.py").write_text(code)
        seen.add(digests.code_digest.__wrapped__("stage"))
    assert len(seen) == 3


LEARNER = """
import helper, my_library

class Detector:
    def __init__(self, gain, table):
        self.channel = int(table.read_text()) + helper.SHIFT + my_library.SHIFT
        self.gain = gain

    def encode_means(self, tiles):
        return tiles[:, ::16, ::16, self.channel] * self.gain

    def fit(self, pool, seed):
        self.mean = np.mean(pool.tiles("means"))

    def score(self, windows, seeds):
        return np.abs(windows["means"].swapaxes(2, 3).reshape(len(seeds), 64, 64) - self.mean)

    def save(self, folder):
        np.save(folder / "mean.npy", self.mean)

    def load(self, folder):
        self.mean = np.load(folder / "mean.npy")
"""
MANIFEST = """
depends = ["my_library"]
params.gain = 1.0
weights.table.file = "table.txt"
encoders.means.tile = 256
"""


def edit_slide(folder):
    pixels = np.array(Image.open(folder / "six/s0.png"))
    pixels[300:600, 300:600] //= 2
    Image.fromarray(pixels).save(folder / "six/s0.png", compress_level=1)


def edit_mask(folder):
    Image.open(folder / "six/masks/s1.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "six/masks/s1.png")


def replacing(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


CHANGES = {
    "slide": (edit_slide, "dataset"),
    "mask": (edit_mask, "dataset"),
    "pixel size": (replacing("six/slides.csv", "s0.png,clean,A,1", "s0.png,clean,A,0.9"), "dataset"),
    "folds": (replacing("six/slides.csv", "s0.png,clean,A", "s0.png,clean,B"), "protocol"),
    "level": (replacing("study.toml", "exact", "nearest"), "protocol"),
    "parameter": (replacing("learner/detector.toml", "1.0", "2.0"), "detector"),
    "weights": (replacing("learner/table.txt", "0", "1"), "detector"),
    "code": (replacing("learner/detector.py", "np.abs", "np.square"), "detector"),
    "helper module": (replacing("learner/helper.py", "0", "1"), "detector"),
    "library": (replacing("site/my_library.py", "0", "0 + 1"), "detector"),
}


@pytest.fixture
def rerun(run, own_cohort, tmp_path, monkeypatch):
    learner = write_detector(tmp_path / "learner", LEARNER, MANIFEST)
    (tmp_path / "site").mkdir()
    for file, text in (
        ("learner/table.txt", "0"),
        ("learner/helper.py", "SHIFT = 0"),
        ("site/my_library.py", "SHIFT = 0"),
    ):
        (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    (tmp_path / "study.toml").write_text('dataset = "six"\nprotocol.level = "exact"')
    return lambda **more: run(learner, study=tmp_path / "study.toml", dataset=None, **more).results[0]


@pytest.mark.parametrize("what", CHANGES)
def test_any_change_misses_the_cache(rerun, tmp_path, what):
    change, part = CHANGES[what]
    if what == "level":  # At exactly 10x the two choices read the same pixels.
        CHANGES["pixel size"][0](tmp_path)
    before = rerun()
    change(tmp_path)
    after = rerun()
    assert after.folds != before.folds
    digests_moved = [
        p for p in ("dataset", "protocol", "detector") if getattr(after, p).digest != getattr(before, p).digest
    ]
    assert digests_moved == [part]


def test_without_a_change_nothing_runs_even_with_the_output_inside_the_detector(rerun, tmp_path):
    stages = []
    first = rerun(out=tmp_path / "learner/out", overlays=True)
    assert rerun(out=tmp_path / "learner/out", overlays=True, progress=lambda stage, *_: stages.append(stage)) == first
    assert stages == []


def test_files_purged_from_the_cache_are_made_again(rerun, warm):
    first = rerun()
    for pattern in (
        "counts/*/entry.json",
        "maps/*/map.npy",
        "models/*/model/*",
        "tiles/*/*/outputs.npy",
        "code/*/*/helper.py",
    ):
        for file in warm.glob(pattern):
            file.unlink()
    assert numbers(rerun()) == numbers(first)


def test_an_edit_during_a_run_is_not_stored_under_the_old_digest(run, tmp_path):
    folder = write_detector(tmp_path / "dark", DARKNESS)

    def edit(stage, *_):
        if stage == "Scoring":
            write_detector(folder, DARKNESS.replace("-windows", "windows"))

    assert run(folder, progress=edit).results[0].metrics.auroc.value > 0.99


@pytest.mark.parametrize("what", ["slide", "weights", "library"])
def test_what_is_used_in_place_and_changes_during_a_run_stops_it(rerun, tmp_path, what):
    changed = []

    def change(stage, *_):
        if stage == "Encoding tiles" and not changed:
            changed.append(CHANGES[what][0](tmp_path))

    with pytest.raises((cleanslide.BadInput, cleanslide.RunFailed), match="changed after the run began"):
        rerun(progress=change)
