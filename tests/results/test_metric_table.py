import csv
import json
import os
import shutil

import pytest

import cleanslide
from cleanslide.tracks import TRACK_NAMES, get_track
from cleanslide.tumor.metrics import confusion
from makers import ROOT, cli, write_result

FIXTURES = {"artifact": ROOT / "tests/fixtures/result-v1.json", "tumor": ROOT / "tests/fixtures/tumor-result-v1.json"}


@pytest.mark.parametrize("track", TRACK_NAMES)
def test_the_manual_shows_each_tracks_table(track):
    assert get_track(track).result.METRICS.markdown() in (ROOT / "docs/metrics.md").read_text()


@pytest.mark.parametrize("track", TRACK_NAMES)
def test_any_metric_that_a_stored_result_lacks_is_worked_out_from_its_counts(track, tmp_path):
    whole = cleanslide.read_result(FIXTURES[track]).with_metrics(keep=False)
    stored = whole.model_dump(mode="json")
    for name in stored["metrics"]:
        without = {key: value for key, value in stored["metrics"].items() if key != name}
        (tmp_path / "result.json").write_text(json.dumps(stored | {"metrics": without}))
        assert cleanslide.read_result(tmp_path / "result.json") == whole


def test_a_new_row_in_the_table_is_all_that_a_new_metric_needs(tmp_path):
    package = shutil.copytree(ROOT / "benchmark/cleanslide", tmp_path / "cleanslide")
    rows = """    _sensitivity_at(1),
    _sensitivity_at(10),
    Metric("unknown", "Unknown", "Needs other counts.", lambda s: s.over_folds(roc.auroc, "no class"), tolerance=0.1),
"""
    (file := package / "artifact/metrics.py").write_text(file.read_text().replace("    _sensitivity_at(1),\n", rows))
    old, new = ROOT / "leaderboards/smoke", shutil.copytree(ROOT / "leaderboards/smoke", tmp_path / "new")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert cli("board", old, "--out", tmp_path / "site", env=environment).returncode == 0
    assert cli("check", new, "--against", old, env=environment).returncode == 0
    row = next(csv.DictReader((tmp_path / "site/leaderboard.csv").open()))
    assert (
        row["unknown"],
        float(row["sensitivity_at_10pct_fp.focus"]) > float(row["sensitivity_at_5pct_fp.focus"]),
    ) == ("", True)


@pytest.mark.parametrize("tolerances", ["", '[tolerances]\n"sensitivity.*" = 0.02'])
def test_the_gate_holds_the_tumour_tracks_sensitivity(tmp_path, tolerances):
    old = cleanslide.read_result(FIXTURES["tumor"])
    slide = max(
        (each for each in old.slides if each.split == "test" and not each.clean), key=lambda s: sum(s.flagged.values())
    )
    blind = slide.model_copy(update={"flagged": dict.fromkeys(slide.flagged, 0)})
    slides = [blind if each is slide else each for each in old.slides]
    new = old.model_copy(
        update={"slides": slides, "confusion": {split: confusion(slides, split) for split in old.confusion}}
    )
    write_result(old, tmp_path / "old/a.json")
    write_result(new.with_metrics(keep=False), tmp_path / "new/a.json")
    (tmp_path / "old/study.toml").write_text(f'task = "tumor"\ndataset = "d"\n{tolerances}')
    changes = {change.metric: change for change in cleanslide.check(tmp_path / "new", against=tmp_path / "old").changes}
    assert (changes["sensitivity"].state, changes["sensitivity"].detail.split()[0]) == ("worse", slide.name)
