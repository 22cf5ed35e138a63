"""What must miss the cache, and what must hit it."""

import hashlib
import os
import platform
import shutil
import sys
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import cleanslide
from makers import DARKNESS, ROOT, cli, write_detector

LEARNER = '''
"""A detector that depends on one thing of each kind."""
import helper, my_module, declared, installed

class Detector:
    def __init__(self, gain, table, checkpoint, picture, folder, power, scale):
        self.channel = int(table.read_text()) + helper.SHIFT + declared.SHIFT + installed.SHIFT
        self.gain, self.power, self.scale = gain, power, scale
        self.checkpoint, self.picture, self.folder = checkpoint, picture, folder

    def encode_means(self, tiles):
        return tiles[:, ::16, ::16, self.channel] * (self.gain + my_module.SHIFT)

    def fit(self, pool, seed):
        self.mean = np.mean(pool.tiles("means")) * self.scale + float(Path(self.checkpoint).read_text())

    def score(self, windows, seeds):
        import late_module
        # Python's audit hook cannot see what native code opens, or what a child process does.
        unseen = sum(map(float, os.popen(f"cat {self.picture} {self.folder}/*").read().split()))
        offsets = windows["means"].swapaxes(2, 3).reshape(len(seeds), 64, 64) - self.mean
        return np.abs(offsets) ** self.power + late_module.SHIFT + unseen + float(Path(FIXED).read_text())

    def save(self, folder):
        np.save(folder / "mean.npy", self.mean)

    def load(self, folder):
        self.mean = np.load(folder / "mean.npy")
'''
MANIFEST = """
licence = "MIT"
depends = ["declared"]
weights.table.file = "table.txt"
encoders.means.tile = 256
time_limits.call_s = 100
[params]
gain = 1.0
power = 1.0
scale = 1.0
checkpoint = "{0}/checkpoint"
picture = "{0}/picture"
folder = "{0}/parts"
"""
ENCODE, FIT, SCORE = "Encoding tiles", "Fitting", "Scoring"
ALL = {ENCODE, FIT, SCORE}


def install(site, name, version, code="SHIFT = 0"):
    """Lays out a library as pip does."""
    for old in site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    (info := site / f"{name}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text(f"{name}.py,sha256={hashlib.sha256(code.encode()).hexdigest()},1\n" * bool(code))
    if code:
        (site / f"{name}.py").write_text(code)


@pytest.fixture(scope="module")
def shared(cohort, surveyed, tmp_path_factory):
    """One run that every test starts from. Its files keep their place, since the detector's parameters name them."""
    home = tmp_path_factory.mktemp("keys")
    folder = home / "files"
    shutil.copytree(cohort, folder / "six")
    (folder / "six/slides.csv").write_text("".join((cohort / "slides.csv").read_text().splitlines(True)[:5]))
    write_detector(folder / "learner", LEARNER + f"FIXED = '{folder}/fixed'", MANIFEST.format(folder))
    modules = dict.fromkeys(
        ["learner/helper.py", "site/my_module.py", "site/late_module.py", "site/declared.py"], "SHIFT = 0"
    )
    values = dict.fromkeys(["learner/table.txt", "checkpoint", "picture", "parts/a", "fixed"], "0\n")
    for name, text in (modules | values | {"learner/README.md": "Mine", "study.toml": 'dataset = "six"'}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    install(folder / "site", "installed", "1.0")
    shutil.copytree(folder, home / "as-it-was")
    cache = shutil.copytree(surveyed, home / "cache", copy_function=os.link)
    variables = {"PYTHONPATH": str(folder / "site"), "PYTHONDONTWRITEBYTECODE": "1", "CLEANSLIDE_CACHE": str(cache)}

    def run(out, progress=lambda *_: None, **options):
        stages = set()
        options |= {"progress": lambda stage, *counts: (stages.add(stage), progress(stage, *counts))}
        report = cleanslide.run(
            folder / "study.toml", detector=folder / "learner", out=out, workers=1, overlays=False, **options
        )
        return report.results[0], stages & ALL

    with mock.patch.dict(os.environ, variables):
        first, _ = run(home / "first")
    return SimpleNamespace(home=home, folder=folder, variables=variables, run=run, first=first)


@pytest.fixture
def world(shared, tmp_path, monkeypatch):
    for name, value in shared.variables.items():
        monkeypatch.setenv(name, value)
    yield SimpleNamespace(**vars(shared) | {"run": partial(shared.run, tmp_path / "out")})
    shutil.rmtree(shared.folder)
    shutil.copytree(shared.home / "as-it-was", shared.folder)


def replacing(name, old, new):
    def change(folder):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))

    return change


def edit_slide(folder):
    pixels = np.array(Image.open(folder / "six/s0.png"))
    pixels[300:600, 300:600] //= 2
    Image.fromarray(pixels).save(folder / "six/s0.png", compress_level=1)


def edit_mask(folder):
    Image.open(folder / "six/masks/s1.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "six/masks/s1.png")


# Each change, the digest that it moves, and the stages that must run again.
MISSES = {
    "pixels": (edit_slide, "dataset", ALL),
    "labels": (edit_mask, "dataset", {FIT, SCORE}),
    "pixel size": (replacing("six/slides.csv", "s0.png,clean,A,1", "s0.png,clean,A,0.9"), "dataset", ALL),
    "protocol": (replacing("six/slides.csv", "s0.png,clean,A", "s0.png,clean,B"), "protocol", {FIT, SCORE}),
    "weights": (replacing("learner/table.txt", "0", "1"), "detector", ALL),
    "code": (replacing("learner/detector.py", "np.abs", "np.square"), "detector", ALL),
    "code beside it": (replacing("learner/helper.py", "0", "1"), "detector", ALL),
    "a file that a parameter names": (replacing("checkpoint", "0", "9"), "detector", {FIT, SCORE}),
    "one that Python does not open": (replacing("picture", "0", "9"), "detector", {SCORE}),
    "one in a folder that a parameter names": (replacing("parts/a", "0", "9"), "detector", {SCORE}),
    "a new one in that folder": (lambda folder: (folder / "parts/b").write_text("3"), "detector", {SCORE}),
    "a file that the code names": (replacing("fixed", "0", "9"), "detector", {SCORE}),
    "a module of the user's": (replacing("site/my_module.py", "0", "0.37"), "detector", ALL),
    "one that only score imports": (replacing("site/late_module.py", "0", "9"), "detector", {SCORE}),
    "one in depends": (replacing("site/declared.py", "0", "1"), "detector", ALL),
    "a library's version": (lambda folder: install(folder / "site", "installed", "2.0", "SHIFT = 1"), None, ALL),
    "an encoding parameter": (replacing("learner/detector.toml", "gain = 1.0", "gain = 2.0"), "detector", ALL),
    "a fitting parameter": (replacing("learner/detector.toml", "scale = 1.0", "scale = 2.0"), "detector", {FIT, SCORE}),
    "a scoring parameter": (replacing("learner/detector.toml", "power = 1.0", "power = 2.0"), "detector", {SCORE}),
}


@pytest.mark.parametrize("what", MISSES)
def test_a_change_runs_the_stages_that_it_bears_on_and_no_others(world, what):
    change, part, stages = MISSES[what]
    change(world.folder)
    after, ran = world.run()
    assert after.folds != world.first.folds
    assert ran == stages
    moved = [
        p for p in ("dataset", "protocol", "detector") if getattr(after, p).digest != getattr(world.first, p).digest
    ]
    assert moved == [part] * bool(part)


HITS = {
    "nothing": lambda folder: None,
    "a comment": replacing("learner/detector.py", "class Detector:", "class Detector:  # Mine.\n"),
    "a docstring": replacing("learner/detector.py", "one thing of each kind", "much"),
    "a comment in a module of the user's": replacing("site/my_module.py", "0", "0  # None."),
    "a comment in depends": replacing("site/declared.py", "0", "0  # None."),
    "the README": replacing("learner/README.md", "Mine", "Ours"),
    "a licence file": lambda folder: (folder / "learner/LICENSE").write_text("MIT"),
    "the licence": replacing("learner/detector.toml", "MIT", "BSD"),
    "a time limit": replacing("learner/detector.toml", "call_s = 100", "call_s = 200"),
    "a library that only the harness uses": lambda folder: install(folder / "site", "pillow", "99.0", code=""),
}


@pytest.mark.parametrize("what", HITS)
def test_what_cannot_move_a_number_runs_nothing_and_keeps_the_arm(world, what):
    HITS[what](world.folder)
    after, ran = world.run()
    assert (ran, after.slides, after.fingerprint) == (set(), world.first.slides, world.first.fingerprint)
    assert after.detector.code_digest == world.first.detector.code_digest


def test_a_python_patch_release_hits_and_a_minor_one_misses(world, monkeypatch):
    major, minor, micro, *rest = sys.version_info
    for version, stages in (((major, minor, micro + 1), set()), ((major, minor + 1, 0), ALL)):
        monkeypatch.setattr("cleanslide.runtime.detector.sys", SimpleNamespace(version_info=(*version, *rest)))
        monkeypatch.setattr(platform, "python_version", lambda version=version: ".".join(map(str, version)))
        assert world.run()[1] == stages


def test_a_refactor_or_upgrade_of_cleanslide_hits_unless_it_raises_a_stages_version(world, tmp_path):
    package = shutil.copytree(ROOT / "benchmark/cleanslide", tmp_path / "new/cleanslide")
    for file in package.rglob("*.py"):
        text = file.read_text().replace("_BATCHES_AHEAD", "_AHEAD").replace('__version__ = "', '__version__ = "9')
        file.write_text(text + "# Refactored.\n")
    arguments = "run", world.folder / "study.toml", "--detector", world.folder / "learner", "--out", tmp_path / "out"
    environment = os.environ | {"PYTHONPATH": f"{package.parent}:{os.environ['PYTHONPATH']}"}
    assert cli("--version", env=environment).stdout == f"cleanslide 9{cleanslide.__version__}\n"
    done = cli(*arguments, "--no-overlays", env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    replacing("cache/stages.py", '"models": ', '"models": 1 + ')(package)
    printed = cli(*arguments, "--no-overlays", env=environment).stderr
    assert {stage for stage in ALL if stage in printed} == {FIT, SCORE}


def test_the_same_gpu_asked_for_in_another_way_hits(world, fake_gpus):
    fake_gpus(1)
    assert [world.run(gpus=gpus)[1] for gpus in (None, 1, 0)] == [ALL, set(), set()]


def test_work_that_fell_back_on_the_cpu_is_not_taken_for_the_gpus(run, fake_gpus, tmp_path):
    blind = "from types import SimpleNamespace as S\n"
    blind += "sys.modules['torch'] = S(__version__='2', cuda=S(is_available=bool))\n"
    detector = write_detector(tmp_path / "d", blind + DARKNESS)
    fake_gpus(1)
    assert run(detector).results
    with pytest.raises(cleanslide.RunFailed, match="a GPU was asked for"):
        run(detector, gpus=1)


def test_seeds_from_before_and_after_a_library_upgrade_form_one_arm(world, tmp_path):
    world.run()
    install(world.folder / "site", "installed", "1.1")
    assert world.run(seeds=[7])[1] == ALL
    (standings,) = cleanslide.board(tmp_path / "out", out=tmp_path / "out").standings
    assert [(entry.name, entry.seeds) for entry in standings.entries] == [("learner-entropy", "7, 42")]


def test_a_module_is_followed_when_the_search_path_leads_to_another_copy(world, tmp_path, monkeypatch):
    copy = shutil.copytree(world.folder / "site", tmp_path / "copy")
    monkeypatch.setenv("PYTHONPATH", str(copy))
    assert world.run()[1] == set()
    (copy / "late_module.py").write_text("SHIFT = 5")
    assert world.run()[1] == {SCORE}


def test_output_inside_the_detectors_folder_is_no_part_of_it(shared, world):
    for _ in range(2):
        assert shared.run(world.folder / "learner/out")[1] == set()


@pytest.mark.parametrize(
    "what", ["pixels", "weights", "one in depends", "a file that a parameter names", "a module of the user's"]
)
def test_a_change_during_a_run_stops_it(world, what):
    changed = []

    def change(stage, *_):
        if stage == ENCODE and not changed:
            changed.append(MISSES[what][0](world.folder))

    with pytest.raises((cleanslide.BadInput, cleanslide.RunFailed), match="changed after the run began"):
        world.run(progress=change, params={"gain": 3 + len(what)})
