"""The demo, as a new user meets it: from a wheel, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import cleanslide
from makers import ROOT

COMMITTED = ROOT / "leaderboards/phantom"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_adds_one_package_with_the_built_ins_inside(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"cleanslide"}
    for name in (
        "detectors/knn/backbones.py",
        "datasets/phantom/slides.csv",
        "containers/gpu/container.def",
        "leaderboards/phantom/study.toml",
    ):
        assert f"cleanslide/bundled/{name}" in names


def test_the_demo_finishes_without_knn_offline_and_repeats_the_committed_results_online(wheel, tmp_path, request):
    site = tmp_path / "site"
    shutil.unpack_archive(wheel, site, "zip")
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import cleanslide; print(cleanslide.__file__)", **installed).startswith(str(site))

    offline = installed["env"] | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-hub")}
    printed = python("-m", "cleanslide", "demo", cwd=tmp_path, env=offline)
    assert "the weights 'backbone' could not be fetched" in printed
    assert "texture-entropy against texture-saturation on phantom (synthetic)" in printed
    out = tmp_path / "cleanslide-demo"
    assert set(cleanslide.load_results(out).detector) == {"diffusion:small", "texture"}

    request.getfixturevalue("resnet18")
    printed = python("-m", "cleanslide", "demo", **installed)
    assert ("could not be fetched" in printed, printed.splitlines()[-1]) == (False, "Page: cleanslide-demo/index.html")
    assert cleanslide.board(out, out=out, check=True)
    assert [*out.glob("entries/overlay-*.png")]
    assert len([*out.glob("overlays/phantom-*.png")]) == 16
    assert all("synthetic" in (out / name).read_text() for name in ("leaderboard.md", "verdicts.md", "verdicts.json"))
    ours, committed = cleanslide.load_results(out), cleanslide.load_results(COMMITTED)
    committed = committed[committed.arm.isin(ours.arm)].reset_index(drop=True)  # Submitters add arms of their own.
    same = ["arm", "origin", "dataset.digest", "protocol.digest"]
    assert ours[same].equals(committed[same])
    for metric in ("auroc", "clean_fp.entropy", "sensitivity.focus"):
        assert ours[metric].tolist() == pytest.approx(committed[metric].tolist(), abs=0.02)
