"""Every command and its Python call, in a user's order, on the usual number of slides and on ten times as many.

Each interface and size has a cache of its own, which starts empty. Later cases use what earlier ones wrote.
"""

import os
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import cleanslide
from cohorts import cohort
from hosts import md5
from makers import command
from many_results import scored, stored

OPTIONS = {"pools": "pool", "experiments": "experiment", "source": "from"}
ARMS = """
arms.old = { detector = "texture", pool = "saturation" }
arms.new = { detector = "texture", pool = "entropy" }
arms.dark = { detector = "texture", pool = "brightness" }
criteria.ladder = { kind = "ladder", step_to = "entropy" }
comparisons = [{ baseline = "old", via = ["dark"], candidate = "new" }]
"""


@pytest.fixture(scope="module", params=[(1, "command"), (1, "python"), (10, "command"), (10, "python")], ids=str)
def user(request, kept, tmp_path_factory):
    (times, interface), home = request.param, tmp_path_factory.mktemp("user")
    slides = cohort(kept, "phantom", 2560, 2048, times)
    (home / "study.toml").write_text(f'name = "mine"\ndataset = "{slides}"\n{ARMS}')
    return SimpleNamespace(times=times, interface=interface, home=home, slides=slides)


@pytest.fixture
def call(once, benchmark, user, request, monkeypatch):
    benchmark.group = request.node.originalname.removeprefix("test_")
    monkeypatch.chdir(user.home)
    monkeypatch.setenv("CLEANSLIDE_CACHE", str(user.home / "cache"))

    def call(name, /, *arguments, **options):
        if user.interface == "python":
            function = getattr(cleanslide, {"cache": "cache_usage"}.get(name, name))  # Its imports are not timed.
            assert once(lambda: function(*arguments, **options))
            return
        words = [word for each in arguments for word in (each if isinstance(each, list) else [each])]
        for key, values in options.items():
            for value in values if isinstance(values, list) else [values]:
                words += [f"--{OPTIONS.get(key, key)}", value]
        done = once(lambda: subprocess.run(command(name, *words), capture_output=True, text=True))
        assert done.returncode == 0, done.stderr

    return call


@pytest.fixture
def one_size(user):
    if user.times > 1:
        pytest.skip("it takes no data set")


@pytest.fixture
def image():
    if not (file := os.environ.get("CLEANSLIDE_SPEED_IMAGE")):
        pytest.skip("CLEANSLIDE_SPEED_IMAGE does not name the image that `cleanslide build numpy` makes")
    return file


def test_inspect(call, user):
    call("inspect", user.slides)


def test_audit(call, user):
    call("audit", user.slides)


def test_run(call):
    call("run", "study.toml", out="out")


def test_run_again(call):
    call("run", "study.toml", out="out")


def test_score(call, user):
    (maps := user.home / "maps").mkdir()
    for number, slide in enumerate(user.slides.glob("*/*.tiff")):
        np.save(maps / f"{slide.stem}.npy", np.random.default_rng(number).random((256, 320), np.float32))
    call("score", "study.toml", maps=maps, name="noise", out="scored")


def test_compare(call):
    call("compare", "out/results/old.seed42.json", "out/results/new.seed42.json")


def test_check(call):
    call("check", "out", against=shutil.copytree("out", "earlier"))


def test_analyse(call):
    call("analyse", "study.toml", out="out")


def test_board(call, user):
    stored(user.home / "many", *(scored(f"arm-{n}", 0.5 + n / 4 / user.times) for n in range(10 * user.times)))
    call("board", ["many"], out="site")


def test_fit(call, user):
    call("fit", dataset=user.slides, detector="texture", out="model")


def test_apply_to_unseen_slides(call, user, monkeypatch):
    monkeypatch.setenv("CLEANSLIDE_CACHE", str(user.home / "another"))
    call("apply", "model", [user.slides], out="applied")


def test_inject(call, user):
    call("inject", user.slides, out="injected")


def test_fetch_from_a_copy(call, user):
    """A download goes at its host's speed, so this checks and links files that are at hand."""
    (folder := user.home / "fetched").mkdir()
    (folder / "dataset.toml").write_text('downloads.slides = { host = "gdc", column = "slide", licence = "none" }')
    rows = [
        f"{file.name},clean,{file.stem},{md5(file.read_bytes())},{file.stat().st_size}"
        for file in user.slides.glob("*/*.tiff")
    ]
    (folder / "slides.csv").write_text("\n".join(["slide,annotation,gdc_id,md5,bytes", *rows]))
    call("fetch", folder, source=user.slides)


def test_cache(call):
    call("cache")


def test_new(one_size, call):
    call("new", "mine")


def test_validate(one_size, call):
    call("validate", "mine")


def test_run_in_a_container(image, call):
    call("run", "study.toml", out="contained", image=image)


def test_verify(image, call):
    call("verify", "out/results/new.seed42.json", study="study.toml", image=image)


def test_tumour_run(call, user, kept, resnet18):
    nodes = cohort(kept, "tumor-phantom", 2048, 2048, user.times)
    (user.home / "tumour.toml").write_text(
        f'name = "nodes"\ntask = "tumor"\ndataset = "{nodes}"\n'
        f"patches = {{ size_px = 64, per_class = {300 * user.times}, test_per_class = {300 * user.times} }}\n"
        f'arms.probe = {{ detector = "classifier:probe", params = {{ input_px = 64, backbone = "{resnet18}" }} }}'
    )
    call("run", "tumour.toml", out="tumour")


def test_tumour_compare(call, user):
    first, *_ = sorted(user.home.glob("tumour/results/*.json"))
    call("compare", first, first)


def test_tumour_check(call):
    call("check", "tumour", against=shutil.copytree("tumour", "earlier-tumour"))


def test_tumour_board(call):
    call("board", ["tumour"], out="tumour-site")
