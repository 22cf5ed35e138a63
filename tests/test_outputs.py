"""No command replaces a file of the user's, and a killed command can be run again."""

import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import cleanslide
from cleanslide.data.datasets.discovery import slides_in
from cleanslide.outputs import LEDGER, OutputFolder
from makers import ROOT, cli

MODEL = ROOT / "tests/fixtures/model-v1"


def put(path, text="Mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_run_leaves_the_users_files_and_names_them(run, tmp_path):
    names = ["verdicts-texture.md", "overlays/texture/s0.png", "leaderboard.md", "index.html"]
    mine = [put(tmp_path / "out" / name) for name in names]
    for _ in range(2):
        report = run("texture", pools=["saturation", "entropy"], overlays=True)
        assert [path.read_text() for path in mine] == ["Mine"] * 4
        assert {f"{path}: was not written by cleanslide, and is left as it was." for path in mine} == {*report.notes}
    assert len([*(tmp_path / "out/overlays/texture").iterdir()]) == 6


def test_an_edited_table_is_kept_beside_the_new_one_and_an_unrecorded_one_is_adopted(tmp_path):
    cleanslide.board(ROOT / "leaderboards/smoke", out=tmp_path)
    table = (page := tmp_path / "leaderboard.md").read_text()
    page.write_text(table + "My remark")
    cleanslide.board(ROOT / "leaderboards/smoke", out=tmp_path)
    assert (page.read_text(), [file.read_text() for file in tmp_path.glob("*.stale")]) == (table, [table + "My remark"])
    (tmp_path / LEDGER).unlink()  # As in a git clone, or a folder from release 0.3.0.
    cleanslide.board(ROOT / "leaderboards/phantom", out=tmp_path)
    assert cleanslide.board(ROOT / "leaderboards/phantom", out=tmp_path, check=True)
    assert len([*tmp_path.glob("*.stale")]) == 1


@pytest.mark.parametrize(
    ("command", "name"), [("inspect", "inspection.html"), ("audit", "ink.html"), ("analyse", "analysis/figures.md")]
)
def test_the_other_commands_refuse_a_file_in_the_way(cohort, tmp_path, command, name):
    mine = put(tmp_path / "out" / name)
    shutil.copytree(ROOT / "leaderboards/paper-phantom/results", tmp_path / "out/results")
    arguments = {"study": "paper-phantom", "figures_only": True} if command == "analyse" else {"dataset": cohort}
    with pytest.raises(cleanslide.BadInput, match=f"{name}: was not written by cleanslide"):
        getattr(cleanslide, command)(out=tmp_path / "out", **arguments)
    assert mine.read_text() == "Mine"


def test_of_two_applies_that_finish_together_one_is_refused_and_no_row_is_lost(cohort, warm, tmp_path, monkeypatch):
    together, write = threading.Barrier(2, timeout=120), OutputFolder.write
    monkeypatch.setattr("cleanslide.tools.qc.apply.render", lambda *_, **__: (together.wait(), b"page")[1])
    monkeypatch.setattr(OutputFolder, "write", lambda *arguments: (time.sleep(0.3), write(*arguments)))
    with ThreadPoolExecutor(2) as threads:
        apply = partial(cleanslide.apply, MODEL, out=tmp_path / "qc", mpp=1, workers=1)
        futures = [threads.submit(apply, cohort / f"s{number}.png") for number in range(2)]
    (done,), (refused,) = ([each for each in futures if bool(each.exception()) == failed] for failed in (False, True))
    assert "other slides" in str(refused.exception())
    assert (tmp_path / "qc/slides.csv").read_text().splitlines()[1].startswith(done.result().slides[0].name)


KILLED = """
import os, sys, pathlib, cleanslide
command, cohort, out = sys.argv[1:]
rename = pathlib.Path.rename
def rename_then_die(path, target):
    rename(path, target)
    if str(target).startswith(out):
        os.kill(os.getpid(), 9)
pathlib.Path.rename = rename_then_die
more = {"detector": "texture"} if command == "fit" else {"strengths": [1], "kinds": ["pen"]}
getattr(cleanslide, command)(dataset=cohort, out=out, **more)
"""


@pytest.mark.parametrize(
    ("command", "options", "last"),
    [
        ("fit", ["--detector", "texture", "--dataset"], "model.json"),
        ("inject", ["--strength", 1, "--kind", "pen"], "slides.csv"),
    ],
)
def test_a_killed_command_leaves_nothing_beside_its_folder_and_can_be_run_again(
    cohort, warm, tmp_path, command, options, last
):
    out = tmp_path / "parent/out"
    assert subprocess.run([sys.executable, "-c", KILLED, command, cohort, out]).returncode == -9
    assert ([*out.parent.iterdir()], (out / last).exists()) == ([out], False)
    mine = put(out / "notes.txt")
    assert cli(command, *options, cohort, "--out", out).returncode == 2
    mine.unlink()
    assert cli(command, *options, cohort, "--out", out).returncode == 0
    assert (out / last).exists()
    assert {path.name for path in out.rglob(".*")} <= {LEDGER}


def test_our_own_pictures_are_not_taken_for_slides_and_the_slides_beside_them_are(own_cohort):
    cleanslide.board(ROOT / "leaderboards/smoke", out=own_cohort)
    OutputFolder(own_cohort).write({"drawn.png": own_cohort / "s0.png"})
    assert [path.name for path in slides_in(own_cohort)[0]] == [f"s{number}.png" for number in range(6)]
