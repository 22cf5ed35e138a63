import hashlib
import json

import pytest
from PIL import Image

import cleanslide
from makers import DARKNESS, cli, write_detector

STUDY = """
dataset = "six"
seeds = [1, 2]
arms.narrow = { detector = "texture", pool = "saturation" }
arms.wide = { detector = "texture", pool = "entropy", seeds = [1] }
criteria.lenient = { kind = "ratio", max_ratio = 100, min_fold_share = 0 }
criteria.harsh = { kind = "ratio", max_ratio = 0.0001 }
comparisons = [{ baseline = "wide", candidate = "narrow", criteria = ["lenient"] }]
"""


@pytest.fixture
def study(own_cohort, warm, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def test_a_study_runs_and_a_newcomer_enters_on_its_terms(study, tmp_path):
    out = tmp_path / "out"
    report = cleanslide.run(study, out=out)
    assert report.frame()[["arm", "seed"]].values.tolist() == [["narrow", 1], ["narrow", 2], ["wide", 1]]
    (verdict,) = json.loads((out / "verdicts.json").read_text())
    assert (verdict["outcome"], [tested["name"] for tested in verdict["criteria"]]) == ("confirmed", ["lenient"])
    assert verdict["study"]["digest"] == hashlib.sha256(study.read_bytes()).hexdigest()
    assert cleanslide.compare(out / "results/wide*", out / "results/narrow*", study=study) == report.verdicts[0]
    assert [Image.open(out / f"overlays/s{number}.png").width > 1900 for number in range(6)] == [True] * 6

    done = cli("run", study, "--detector", write_detector(tmp_path / "dark", DARKNESS), "--out", out)
    assert done.returncode == 0
    assert "dark-saturation against dark-entropy" in done.stdout
    frame = cleanslide.load_results(out)
    assert sorted(frame[frame.detector == "dark"][["pool", "seed"]].values.tolist()) == [
        ["entropy", 1],
        ["saturation", 1],
        ["saturation", 2],
    ]
    assert frame["protocol.digest"].nunique() == 1
    assert frame["clean_fp.entropy"].dtype == frame["clean_fp.annotator"].dtype == float
    assert all(f"| {arm} |" in (out / "leaderboard.md").read_text() for arm in ("wide", "dark-entropy"))
    assert json.loads((out / "verdicts.json").read_text()) == [verdict]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('pool = "entropy"', 'pool = "entrpy"', "no pool 'entrpy'"),
        ('baseline = "wide"', 'baseline = "wid"', "no arm 'wid'"),
        ('["lenient"]', '["mild"]', "no criterion 'mild'"),
        ("max_ratio = 100", "maxratio = 100", "maxratio: unknown key"),
        ('"texture", pool = "entropy"', '"texture:big", pool = "entropy"', "has no preset 'big'"),
        ('"six"', "six", "not valid TOML"),
    ],
)
def test_a_fault_in_the_study_is_named(study, tmp_path, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(cleanslide.BadInput, match=message):
        cleanslide.run(study, out=tmp_path / "out")


def test_problems_of_the_detector_options_and_data_come_together_with_status_2(own_cohort, tmp_path):
    (own_cohort / "s0.png").unlink()
    done = cli("run", "--dataset", own_cohort, "--detector", "nope", "--pool", "otsu", "--out", tmp_path / "out")
    assert done.returncode == 2
    lines = done.stderr.strip().splitlines()
    assert all(
        part in line
        for part, line in zip(["--pool otsu", "nope: not found", "s0.png is not there"], lines, strict=True)
    )


def test_results_of_other_settings_or_data_are_never_overwritten(run, own_cohort, tmp_path):
    run("texture")
    run("texture", params={"ridge": 1})
    assert len([*(tmp_path / "out/results").iterdir()]) == 2
    with pytest.raises(cleanslide.BadInput, match="is a result on the data set 'six'"):
        run("texture", dataset=own_cohort.rename(tmp_path / "another"))


def test_results_from_two_revisions_of_a_data_set_never_share_a_table(run, own_cohort, tmp_path):
    run("texture", dataset=own_cohort)
    (own_cohort / "slides.csv").write_text("\n".join((own_cohort / "slides.csv").read_text().splitlines()[:-1]))
    report = run(write_detector(tmp_path / "dark", DARKNESS), dataset=own_cohort)
    assert "texture" not in (tmp_path / "out/leaderboard.md").read_text()
    assert "was made on other data" in report.notes[0]


def test_set_takes_numbers_truth_values_lists_and_text(cohort, warm, tmp_path):
    detector = write_detector(tmp_path / "any", DARKNESS + "    def __init__(self, **params): pass")
    settings = [part for text in ("a=1e-3", "b=False", "c=[1, 2]", "d=x=y") for part in ("--set", text)]
    cli("run", "--dataset", cohort, "--detector", detector, *settings, "--out", tmp_path / "out", "--no-overlays")
    params = cleanslide.read_result(next((tmp_path / "out/results").iterdir())).detector.params
    assert params == {"a": 0.001, "b": False, "c": [1, 2], "d": "x=y"}


def test_a_run_on_real_slides_images_and_pen_masks(samples, tmp_path):
    rows = [
        ("slides/CMU-1-Small-Region.svs", "clean", ""),
        ("slides/tcga-cr-7395-01a-01-ts1.svs", "clean", 2),
        ("tissue/histoprep_slide.jpeg", "clean", 0.5),
        ("tissue/liver_tile02_HE.jpg", "clean", 0.5),
        ("masks/pen_black.png", samples / "masks/pen_black_mask.png", 4),
        ("masks/pen_green.png", samples / "masks/pen_green_mask.png", 4),
    ]
    (tmp_path / "slides.csv").write_text(
        "slide,annotation,mpp\n" + "\n".join(f"{samples / s},{a},{m}" for s, a, m in rows)
    )
    (result,) = cleanslide.run(dataset=tmp_path, detector="texture", out=tmp_path / "out").results
    assert result.dataset.origin == "real"
    assert all(slide.windows for slide in result.slides)
    assert (result.metrics.clean_fp["entropy"].n, result.metrics.sensitivity["artifact"].n) == (4, 2)
    assert result.metrics.auroc.value > 0.8


def test_a_result_of_other_code_is_kept_aside_and_its_seeds_leave_the_board(run, tmp_path):
    run(write_detector(tmp_path / "dark", DARKNESS), seeds=[1, 2])
    earlier = (tmp_path / "out/results/dark-entropy.seed1.json").read_text()
    run(write_detector(tmp_path / "dark", DARKNESS.replace("-windows", "windows")), seeds=[1])
    assert [file.read_text() for file in (tmp_path / "out/results").glob("*.stale")] == [earlier]
    assert "| dark-entropy | 2 |" not in (tmp_path / "out/leaderboard.md").read_text()


def test_a_newcomer_cannot_take_the_name_of_an_arm_with_other_parameters(study, tmp_path):
    study.write_text(
        'dataset = "six"\narms.texture-entropy = { detector = "texture", pool = "entropy", params.ridge = 1 }'
    )
    with pytest.raises(cleanslide.BadInput, match="would take the place"):
        cleanslide.run(study, detector="texture", out=tmp_path / "out")


def test_a_fold_without_artifacts_and_an_annotation_on_glass_are_pointed_out(run, own_cohort, tmp_path):
    mask = Image.new("L", (2048, 1536))
    mask.paste(255, (0, 0, 80, 500))
    mask.save(own_cohort / "masks/s1.png")
    notes = run(write_detector(tmp_path / "dark", DARKNESS), dataset=own_cohort, protocol="paper").results[0].notes
    assert notes[0].endswith("adds nothing to sensitivity: s1.")
    assert notes[1].startswith("No artifact lies in fold A.")
