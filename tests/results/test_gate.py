import shutil
import subprocess

import pytest

import cleanslide
from cleanslide.artifact.metrics import measure
from cleanslide.artifact.slide_counts import RegionCounts
from cleanslide.errors import BadInput
from makers import ROOT, cli
from many_results import scored, stored

OLD = scored("a|b", 2)


def with_slide(name, **changes):
    slides = [slide.model_copy(update=changes) if slide.name == name else slide for slide in OLD.slides]
    return OLD.model_copy(update={"slides": slides, "metrics": measure(slides, "paper")})


def with_false_positives(more):
    """Of 80,000 clean cells."""
    regions = OLD.slides[3].regions
    flagged = {"unannotated": regions["entropy"].false_positives + more}
    return with_slide(
        "s003", regions=regions | {"entropy": RegionCounts(cells={"unannotated": 10_000}, flagged=flagged)}
    )


@pytest.fixture
def check(tmp_path):
    def check(*results, **options):
        shutil.rmtree(tmp_path / "new", ignore_errors=True)
        (tmp_path / "new/results").mkdir(parents=True)
        return cleanslide.check(stored(tmp_path / "new", *results), against=stored(tmp_path / "old", OLD), **options)

    return check


@pytest.mark.parametrize(("more", "states"), [(0, []), (800, ["within"]), (801, ["worse"]), (-801, ["better"])])
def test_only_a_loss_beyond_the_tolerance_fails(check, more, states):
    found = check(with_false_positives(more))
    assert ([change.state for change in found.changes], bool(found)) == (states, states != ["worse"])


def test_the_table_names_the_slides_that_moved_as_text_and_as_markdown(check, tmp_path):
    curve = OLD.slides[5].curve
    blind = curve.model_copy(update={"at_or_above": curve.at_or_above | {"fold": [0] * 64}})
    changes = {change.metric: change for change in check(with_slide("s005", curve=blind)).changes}
    assert {name: (each.state, each.detail.split()[0], ";" in each.detail) for name, each in changes.items()} == {
        "auroc": ("worse", "s005", False),
        "dice": ("within", "s005", False),
        "average_precision": ("within", "s005", False),
        "mean_sensitivity_at_5pct_fp": ("worse", "s005", False),
    }
    check(with_false_positives(4000))
    done = cli("check", tmp_path / "new", "--against", tmp_path / "old", "--markdown", tmp_path / "pr.md")
    before = OLD.slides[3].regions["entropy"].false_positives / 10_000
    moved = f"s003 {before:.3f} to {before + 0.4:.3f}"
    assert (done.returncode, moved in done.stdout, done.stdout.startswith("WORSE  a|b, seed 42")) == (1, True, True)
    assert r"| WORSE | a\|b, seed 42 | clean\_fp.entropy |" in (tmp_path / "pr.md").read_text()
    assert f"| 0.010 | {moved} |" in (tmp_path / "pr.md").read_text()


def test_an_arm_or_seed_that_is_missing_or_incomplete_fails_and_a_new_one_does_not(check):
    assert [change.state for change in check().changes] == ["missing"]
    assert not check(scored("a|b", 2, seed=7))
    assert [change.state for change in check(with_slide("s000", unscored_cells=1)).changes] == ["incomplete"]
    assert check(OLD, scored("other", 0)).notes[-1] == "These arms are new, and were not checked: other."


def test_other_data_another_protocol_or_unsound_figures_are_an_error_and_never_a_pass(check, tmp_path):
    better = scored("a|b", 3)
    for result, cause in (
        (scored("a|b", 3, dataset={"name": "made-up", "digest": "revised", "origin": "synthetic"}), "other data"),
        (scored("a|b", 3, slides=28), "other protocol"),
        (with_slide("s000", clean=False), "other slides, labels or regions"),
        (with_false_positives(4000).model_copy(update={"metrics": better.metrics}), "its own counts"),
    ):
        with pytest.raises(BadInput, match=cause):
            check(result)
    (tmp_path / "empty").mkdir()
    assert cli("check", tmp_path / "old", "--against", tmp_path / "empty").returncode == 2
    assert cli("check", tmp_path / "old", "--against", tmp_path / "old").returncode == 2


def test_the_tolerances_are_those_of_the_old_results_study(check, tmp_path):
    check(OLD)
    (tmp_path / "old/study.toml").write_text(
        'dataset = "d"\n[tolerances]\nclean_fp.entropy = 0.002\n"clean_fp.*" = 0.5'
    )
    assert [bool(check(with_false_positives(more))) for more in (160, 161)] == [True, False]
    (tmp_path / "new/study.toml").write_text('dataset = "d"\ntolerances.auroc = 1')
    assert not cleanslide.check(tmp_path / "new", against=tmp_path / "old")
    assert cleanslide.check(tmp_path / "new", against=tmp_path / "old", study=tmp_path / "new")
    (tmp_path / "old/study.toml").write_text('dataset = "d"\ntolerances.aurok = 0.1')
    with pytest.raises(BadInput, match="'aurok' names no metric"):
        check(OLD)


def test_the_workflows_pass_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    files = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/github/*.yml")]
    done = subprocess.run(["actionlint", *files], capture_output=True, text=True)
    assert (len(files), done.returncode, done.stdout) == (3, 0, "")


def test_a_truth_that_has_shrunk_is_an_error_and_not_an_improvement(check, tmp_path):
    regions = OLD.slides[5].regions
    found = regions["saturation"].model_copy(update={"cells": regions["saturation"].cells | {"fold": 900}})
    with pytest.raises(BadInput, match="other slides, labels or regions"):
        check(with_slide("s005", regions=regions | {"saturation": found}))
    (page := tmp_path / "pr.md").write_text("Passed")
    done = cli("check", tmp_path / "new", "--against", tmp_path / "old", "--markdown", page)
    assert (done.returncode, "Passed" in page.read_text(), "labels or regions" in page.read_text()) == (2, False, True)


def test_a_fall_that_no_tolerance_holds_is_named_and_f1_is_held(check):
    regions = OLD.slides[5].regions
    flooded = regions["saturation"].model_copy(update={"flagged": regions["saturation"].cells})
    found = check(with_slide("s005", regions=regions | {"saturation": flooded}))
    assert [change.metric for change in found.changes if change.state == "worse"] == ["f1"]
    assert found.notes[-1] == "These metrics moved by over 0.01, but have no tolerance: precision."


def test_an_arm_that_has_left_the_study_is_missing_though_its_old_file_is_still_there(tmp_path):
    new = shutil.copytree(ROOT / "leaderboards/smoke", tmp_path / "new")
    (new / "study-as-run.toml").write_text((new / "study.toml").read_text().replace("texture-original =", "# ="))
    changes = cleanslide.check(new, against=ROOT / "leaderboards/smoke").changes
    assert [(change.arm, change.state) for change in changes] == [("texture-original", "missing")]
