import ast
import shutil
import subprocess
import sys

import pytest

from cleanslide.tracks import TRACK_NAMES
from makers import ROOT

PACKAGE = ROOT / "benchmark/cleanslide"


PACKAGES = ["cache", "data", "runtime", "execution", "results", "reports", "artifact", "tumor", "tools", "cli"]


def test_a_package_imports_only_from_those_below_it_and_no_track_from_another():
    assert {folder.parent.name for folder in PACKAGE.glob("*/__init__.py")} == set(PACKAGES)
    for index, package in enumerate(PACKAGES):
        used = {name.split(".")[1] for name in imported_by(PACKAGE / package) if name.startswith("cleanslide.")}
        assert used.isdisjoint(PACKAGES[index + 1 :]), package
        assert package not in TRACK_NAMES or used & {*TRACK_NAMES} == {package}


def test_the_tests_mirror_the_packages():
    assert {folder.parent.name for folder in ROOT.glob("tests/*/test_*.py")} == {*PACKAGES, "detectors"}


def imported_by(path):
    for file in path.rglob("*.py") if path.is_dir() else [path]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_worker_needs_only_numpy_and_detectors_have_no_private_way_in():
    for file in (PACKAGE / "runtime/worker").glob("*.py"):
        allowed = {"numpy", "torch"} if file.name == "tuner.py" else {"numpy"}  # Only once a detector uses it.
        assert {name.split(".")[0] for name in imported_by(file)} - sys.stdlib_module_names <= allowed
    assert not any(name.startswith("cleanslide") for name in imported_by(ROOT / "detectors"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["compare", *[ROOT / "tests/fixtures/result-v1.json"] * 2],
        ["board", ROOT / "leaderboards/smoke", "--out", "site"],
        ["check", "new", "--against", ROOT / "leaderboards/smoke"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_commands_on_results_import_no_heavy_library(arguments, tmp_path):
    shutil.copytree(ROOT / "leaderboards/smoke/results", tmp_path / "new/results")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cleanslide", *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in loaded
    assert loaded.isdisjoint({"torch", "faiss", "pandas", "cv2", "scipy", "openslide", "lazyslide"})
