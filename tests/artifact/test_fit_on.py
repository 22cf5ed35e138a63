import shutil

import pytest

import cleanslide
from cleanslide.data.datasets.listing import find_listing
from cleanslide.errors import BadInput, Problems
from cleanslide.results.study import read_study
from makers import ROOT, cli, write_detector

SPY = """
class Detector:
    def __init__(self, log):
        self.log = log

    def fit(self, pool, seed):
        with open(self.log, "a") as log:
            print(*sorted({int(patch[0, 0, 2] & 7) for patch in pool}), file=log)

    def score(self, windows, seeds):
        return -windows[:, 4::8, 4::8, 0].astype(np.float32)
"""


def listed(folder, cohort, *rows):
    """Each row is a slide's number and its case."""
    folder.mkdir(exist_ok=True)
    lines = [f"{cohort}/s{n}.png,{f'{cohort}/masks/s{n}.png' if n % 2 else 'clean'},{case},1" for n, case in rows]
    (folder / "slides.csv").write_text("\n".join(["slide,annotation,case,mpp", *lines]))
    return folder


def test_one_fit_on_all_of_one_data_set_scores_all_of_another_together(run, cohort, tmp_path):
    train, test = listed(tmp_path / "a", cohort, (0, ""), (1, "")), listed(tmp_path / "b", cohort, (2, ""), (3, ""))
    detector, log = write_detector(tmp_path / "spy", SPY), tmp_path / "log"
    assert cleanslide.dry_run(dataset=test, fit_on=train, detector=detector, params={"log": log}).disk_bytes
    report = run(detector, dataset=test, fit_on=train, params={"log": log})
    (result,) = report.results
    assert log.read_text() == "0 1\n"
    assert [(slide.name, slide.fold) for slide in result.slides] == [("s2", "test"), ("s3", "test")]
    assert (result.dataset.name, result.pool.dataset.name, result.pool.whole.patches) == ("b", "a", 10)
    assert "Fitted on a." in (report.out / "leaderboard.md").read_text()

    (tmp_path / "study.toml").write_text('dataset = "b"\nfit_on = "a"')
    supplied = cleanslide.score(
        tmp_path, maps=cohort / "masks", name="truth", out=report.out, workers=1, overlays=False
    )
    assert supplied.results[0].protocol == result.protocol
    other = run(detector, dataset=test, fit_on=listed(train, cohort, (0, ""), (4, "")), params={"log": log})
    with pytest.raises(BadInput, match="different protocols"):
        cleanslide.compare(result, other.results[0])


def test_slides_of_one_name_in_two_data_sets_are_not_mixed_up(run, cohort, tmp_path):
    test = listed(tmp_path / "b", cohort, (2, "x"), (3, "y"))
    apart = run("texture", dataset=test, fit_on=listed(tmp_path / "a", cohort, (0, "p"))).results[0]
    shutil.copy(cohort / "s0.png", tmp_path / "a/s2.png")
    (tmp_path / "a/slides.csv").write_text("slide,annotation,case,mpp\ns2.png,clean,p,1")
    assert run("texture", dataset=test, fit_on=tmp_path / "a").results[0].slides == apart.slides


def test_a_case_or_slide_in_both_is_refused(run, cohort, tmp_path):
    train = listed(tmp_path / "a", cohort, (0, "Patient 1"), (1, "p2"))
    test = listed(tmp_path / "b", cohort, (2, "patient 1"), (1, "p3"))
    for folder, number, name in ((train, 4, "TCGA-AB-1234-01Z.png"), (test, 5, "tcga-ab-1234-11A.png")):
        shutil.copy(cohort / f"s{number}.png", folder / name)
        with (folder / "slides.csv").open("a") as file:
            file.write(f"\n{name},clean,,1")
    done = cli("run", "--dataset", test, "--fit-on", train, "--detector", "texture", "--out", tmp_path / "out")
    assert done.returncode == 2
    assert [line.split(") is ")[1].split(" in a,")[0] for line in done.stderr.splitlines() if "error" in line] == [
        "the same slide as s1",
        "of the same case as s0",
        "of the same case as TCGA-AB-1234-01Z",
    ]


def test_the_cards_hold_the_papers_slides_and_folds(cache):
    train, test = (find_listing(name, ROOT, cache, Problems()).rows for name in ("airaqc", "airaqc-test"))
    assert {fold: [row.case[5:] for row in train if row.fold == fold] for fold in ("F1", "F2", "F3", "F4")} == {
        "F1": ["49-4514", "55-A492", "85-8052", "HU-8610"],
        "F2": ["21-1080", "55-8204", "62-A46U", "86-8076"],
        "F3": ["A8-A093", "BR-7715", "DS-A0VM", "E9-A1NA"],
        "F4": ["21-1077", "33-4532", "A1-A0SH", "W5-AA30"],
    }
    assert len({row.case for row in train + test}) == 40
    assert [round(sum(int(row.extra["bytes"]) for row in rows) / 1e9, 1) for rows in (train, test)] == [7.4, 15.8]
    assert [row.case for row in train if not row.grandqc] == ["TCGA-W5-AA30"]
    design = read_study("airaqc")
    assert (design.fit_on, design.dataset, [*design.pools], design.seeds) == (
        "airaqc",
        "airaqc-test",
        ["curated"],
        [42, 7],
    )


def test_a_run_on_data_that_is_not_there_says_to_fetch_it(tmp_path):
    with pytest.raises(BadInput) as raised:
        cleanslide.run("airaqc", detector="texture", out=tmp_path)
    assert [problem.split("Run ")[1] for problem in raised.value.problems] == [
        "`cleanslide fetch airaqc`.",
        "`cleanslide fetch airaqc-test`.",
    ]
