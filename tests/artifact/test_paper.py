"""The paper's 13 criteria, as the study `paper` states them."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy import spatial, stats

import cleanslide
from cleanslide.artifact.compare import beside_published, judge_in, questions
from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.verdict import judge
from cleanslide.artifact.metrics import measure
from cleanslide.artifact.pools.layout import cells_of
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.slide_counts import RegionCounts
from cleanslide.errors import BadInput, Problems
from cleanslide.results.files import read_results
from cleanslide.results.run import RunRequest
from cleanslide.results.study import read_study
from makers import ROOT, cli, result_of, slide_counts

PAPER = read_study("paper")
FOLDS = ["F1", "F2", "F3", "F4"]
# Of each fold's pool and then of the whole, from the paper's Table 1.
CLEAR_SPACE = {
    "original-no-ink": [0.095, 0.112, 0.111, 0.143, 0.112],
    "curated": [0.146, 0.221, 0.225, 0.268, 0.215],
    "grandqc": [0.181, 0.240, 0.243, 0.254, 0.230],
}
CELLS = 1_000_000


def with_figures(published, by_fold=None):
    """A result with the published pooled figures. Clean slides are alike, unless `by_fold` gives their factors."""
    arm, metrics = PAPER.arms[published.arm], published.metrics
    factors = by_fold or [1] * (55 if arm.test_on else 4)
    slides = []
    for number, factor in enumerate(factors):
        rates = {region: metrics.get(f"clean_fp.{region}", 0) for region in ("entropy", "saturation", "annotator")}
        regions = {
            region: RegionCounts(cells={"unannotated": CELLS}, flagged={"unannotated": round(rate * factor * CELLS)})
            for region, rate in rates.items()
        }
        clean = slide_counts(f"c{number:02}", "test" if arm.test_on else FOLDS[number])
        slides.append(clean.model_copy(update={"regions": regions}))
    kinds = ["focus"] if arm.test_on else ["focus", "fold", "pen", "bubble"]
    found = {kind: (round(metrics.get(f"sensitivity.{kind}", 0) * 1000), 1000) for kind in kinds}
    slides.append(slide_counts("marked", "test" if arm.test_on else "F2", **found))
    *folds, whole = ({"patches": 1, "clear_space": clear} for clear in CLEAR_SPACE.get(arm.pool, [0] * 5))
    pool = {"name": arm.pool, "folds": dict(zip(FOLDS, folds, strict=True)), "whole": whole}
    return result_of(published.arm, [], published.seed, slides=slides, metrics=measure(slides, "paper"), pool=pool)


def row(number, by_fold=None, **changed):
    """`changed` gives other figures for an arm, and `by_fold` how its false positives are spread."""
    comparison = PAPER.comparisons[number - 1]
    results = [
        with_figures(
            each.model_copy(
                update={"metrics": each.metrics | changed.get(f"{each.arm}_{each.seed}".replace("-", "_"), {})}
            ),
            (by_fold or {}).get(each.arm),
        )
        for each in PAPER.published.results
        if each.arm in comparison.arms
    ]
    return judge_in(PAPER, comparison, results)


def shown(verdict):
    return ": ".join(questions([verdict]).rows[0][1:3])


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 11])
def test_the_published_figures_give_the_published_numbers_and_outcomes(number):
    assert shown(verdict := row(number)) == verdict.published


def test_the_rows_that_rest_on_single_folds_too():
    assert shown(verdict := row(8, {"knn-curated": [1.3, 0.9, 0.9, 0.9]})) == verdict.published == "0.849, 3/4: not met"
    # In F4 GrandQC's pool is less clear than the curated one, so it should have more false positives there.
    assert shown(verdict := row(6, {"grandqc": [0.6, 0.6, 0.6, 2.2]})) == verdict.published
    assert shown(row(6)) == "as placed, 3/4: met"
    assert shown(row(6, {"grandqc": [2, 2, 0, 0]})) == "as placed, 1/4: not met"
    assert shown(row(6, grandqc_42={"clean_fp.entropy": 0.02})) == "not as placed, 1/4: not met"


def test_the_external_rows_are_inconclusive():
    """The images' own counts are not published. Row 10 fails on its ratio alone; row 9 needs an interval up to 1."""
    assert shown(row(10)) == "0.806 (0.806 to 0.806): inconclusive"
    spread = {"external-original": [0.25] * 44 + [4] * 11, "external-curated": [1] * 55}
    (tested,) = row(9, spread).criteria
    assert (round(tested.figures["ratio"], 3), tested.figures["high"] > 1, tested.outcome) == (
        0.78,
        True,
        "inconclusive",
    )


def test_every_arm_and_seed_is_held_to_the_sensitivity_tolerance():
    assert shown(row(7)) == "bubble +0.008, focus -0.011, pen +0.035: met"
    failed = row(7, curated_7={"sensitivity.focus": 0.641})
    assert failed.answer == "not met"
    assert "focus, at worst in curated, 0.672 to 0.641 (falls more than 0.03)" in failed.criteria[0].text


def test_a_tolerance_counts_only_its_folds():
    def side(name, found):
        slides = [slide_counts(fold, fold, bubble=(cells, 100)) for fold, cells in zip(FOLDS, found, strict=True)]
        return ArmResults((result_of(name, [], slides=slides),))

    criteria = {"sensitivity": PAPER.criteria["sensitivity"]}
    assert judge(side("a", [90, 50, 50, 90]), side("b", [0, 45, 45, 0]), criteria, None).answer == "met"
    assert judge(side("a", [0, 50, 50, 0]), side("b", [90, 45, 44, 90]), criteria, None).answer == "not met"


@pytest.mark.parametrize(
    ("number", "arm", "region", "rate", "expected"),
    [
        (2, "curated_balanced_42", "saturation", 0.0769, "0.0768 to 0.0769: not met"),
        (3, "original_no_ink_42", "entropy", 0.03, "84%, 17%, 0%: not met"),
        (3, "curated_balanced_42", "entropy", 0.2, "no drop: not met"),
        (4, "curated_subsampled_42", "entropy", 0.0376, "74.9% (bar 0.0375): not met"),
        (4, "curated_42", "entropy", 0.2, "no gain: inconclusive"),
        (5, "curated_7", "entropy", 0.09, "0.971, 4/4: not met"),
    ],
)
def test_other_figures_fail(number, arm, region, rate, expected):
    assert shown(row(number, **{arm: {f"clean_fp.{region}": rate}})) == expected


def test_stain_rows_go_by_the_clean_slides_distances():
    rng = np.random.default_rng(0)
    distances, false = rng.integers(0, 12, 30) / 2, rng.integers(0, 9, 30) * 100
    stain = {
        "slides": {f"c{i:02}": far for i, far in enumerate(distances)} | {"blurred": 99},
        "training": {"a": 1, "b": 4},
    }
    results = [result_of("external-original", [1] * 30), result_of("external-curated", false.tolist(), stain=stain)]
    shift, correlation = (judge_in(PAPER, PAPER.comparisons[index], results).criteria[0] for index in (11, 12))
    assert (shift.figures["share"], shift.outcome) == ((distances > 4).mean(), "not met")
    assert correlation.figures["rho"] == pytest.approx(stats.spearmanr(distances, false).statistic)
    results[1] = result_of("external-curated", false.tolist())
    assert judge_in(PAPER, PAPER.comparisons[11], results).answer == "inconclusive"


def test_the_study_has_the_papers_arms_and_an_entrant_is_asked_all_its_questions():
    (lineup := ArtifactRun(PAPER, None)).choose_arms(RunRequest(), Problems())
    kinds = [(arm.submission.label, arm.test_on) for arm in lineup.arms for _ in arm.seeds]
    assert [kinds.count(kind) for kind in dict.fromkeys(kinds)] == [8, 2, 2]
    assert all(
        arm.submission.overrides == {"shift": False, "smooth": 0}
        for arm in lineup.arms
        if "diffusion" in arm.submission.label
    )
    (entrant := ArtifactRun(PAPER, None)).choose_arms(RunRequest("texture"), Problems())
    assert (sum(len(arm.seeds) for arm in entrant.arms), len(entrant.comparisons)) == (10, 13)
    assert entrant.comparisons[8].arms == ["texture-original-on-slideinspect", "texture-curated-on-slideinspect"]
    assert not any(each.published for each in entrant.comparisons)
    phantom = read_study("paper-phantom")
    assert [each.model_copy(update={"published": None}) for each in PAPER.comparisons] == phantom.comparisons


def test_figures_stand_beside_the_published_ones():
    ours = result_of("knn-curated", [500] * 4)
    assert beside_published([ours], PAPER.published).rows == [
        ["knn-curated", "42", "clean_fp.entropy", "0.0500", "0.0902"]
    ]


@pytest.mark.parametrize(
    ("comparison", "cause"),
    [
        ('candidate = "b", criteria = ["ladder"]', "takes further arms"),
        ('candidate = "b", via = ["c"], criteria = ["ladder"]', "on different pools"),
        ('candidate = "b", via = ["c"], criteria = ["ratio"]', "none of its criteria takes"),
        ('candidate = "b", seeds = [7], criteria = ["ratio"]', "not all its arms have its seeds"),
        ('candidate = "far", criteria = ["ratio"]', "tested on different data sets"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused_before_the_run(tmp_path, comparison, cause):
    arms = {"a": '"original"', "b": '"curated"', "c": '"curated"', "far": '"curated", test_on = "x"'}
    (tmp_path / "study.toml").write_text(
        'dataset = "d"\ncriteria.ratio.kind = "ratio"\ncriteria.ladder = { kind = "ladder", step_to = "curated" }\n'
        + "".join(f'arms.{name} = {{ detector = "texture", pool = {pool} }}\n' for name, pool in arms.items())
        + f'comparisons = [{{ baseline = "a", {comparison} }}]'
    )
    with pytest.raises(BadInput, match=f"comparison 1: .*{cause}"):
        read_study(tmp_path)


def test_one_study_cross_validates_and_tests_on_another_centre(cohort, warm, tmp_path):
    (far := tmp_path / "far").mkdir()
    tints = {"same": [1, 1, 1], "bluer": [1.5, 1, 0.8]}
    source = np.asarray(Image.open(cohort / "s0.png"))[::-1] / 255
    for name, tint in tints.items():
        Image.fromarray((source**tint * 255).round().astype(np.uint8)).save(far / f"{name}.png", compress_level=1)
    (far / "slides.csv").write_text("slide,annotation,mpp\nsame.png,clean,1\nbluer.png,clean,1")
    (tmp_path / "study.toml").write_text(f"""
        dataset = "{cohort}"
        arms.home = {{ detector = "texture", pool = "entropy" }}
        arms.old = {{ detector = "texture", pool = "saturation", test_on = "far" }}
        arms.new = {{ detector = "texture", pool = "entropy", test_on = "far" }}
        criteria.shift.kind = "stain-shift"
        comparisons = [{{ name = "Shifted?", baseline = "old", candidate = "new", published = "11%" }}]
        published = {{ source = "A paper", results = [{{ arm = "home", seed = 42, metrics.auroc = 0.5 }}] }}
    """)
    done = cli("run", tmp_path, "--out", out := tmp_path / "out", "--workers", 1)
    assert [line.split() for line in done.stdout.splitlines() if "Shifted?" in line] == [
        ["Shifted?", "50%", "met", "11%"]
    ]
    assert "Beside A paper" in done.stdout
    assert "Left off" not in done.stdout
    assert (
        "| home |" in (out / "leaderboard.md").read_text(),
        "| new |" in (out / "leaderboard-far.md").read_text(),
    ) == (True, True)
    assert [(out / "overlays" / name).exists() for name in ("s0.png", "far/same.png")] == [True, True]
    assert cleanslide.dry_run(tmp_path, out=out).disk_bytes == 0

    stain = cleanslide.read_result(out / "results/new.seed42.json").stain
    assert stain.slides["same"] < 2 * max(stain.training.values()) < stain.slides["bluer"]


def test_a_stain_distance_is_scipys_mahalanobis_distance(run, cohort, warm, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/slides.csv").write_text(
        "slide,annotation,mpp\n" + "".join(f"{cohort}/s{n}.png,clean,1\n" for n in (0, 1, 2))
    )
    Image.new("L", (128, 96), 255).save(tmp_path / "all.png")
    (tmp_path / "slides.csv").write_text(f"slide,annotation,tissue,mpp\n{cohort}/s3.png,clean,all.png,1")

    def mean(pixels):
        density = -np.log10(np.maximum(pixels.reshape(-1, 3), 1) / 255)
        return density[density.sum(axis=1) >= 0.15].mean(axis=0)

    cells = [np.asarray(Image.open(cohort / f"s{n}.png").reduce(4))[1::2, 1::2] for n in range(4)]
    reference = [mean(each[cells_of((x, y))]) for each in cells[:3] for x in (0, 512, 1024) for y in (0, 512)]
    expected = spatial.distance.mahalanobis(
        mean(cells[3]), np.mean(reference, axis=0), np.linalg.inv(np.cov(reference, rowvar=False))
    )
    assert run("texture", dataset=tmp_path, fit_on=tmp_path / "a").results[0].stain.slides == {
        "s3": pytest.approx(expected)
    }


def test_the_verdicts_and_figure_on_clear_space_follow_from_the_committed_results(tmp_path):
    folder, study = ROOT / "leaderboards/atlas-pools", read_study("atlas-pools")
    results, stored = read_results(folder), json.loads((folder / "verdicts.json").read_text())
    verdicts = [str(judge_in(study, comparison, results)) for comparison in study.comparisons]
    assert verdicts == [str(cleanslide.Verdict.model_validate(each)) for each in stored]
    (tmp_path / "results").symlink_to(folder / "results")
    (figure,) = cleanslide.analyse("atlas-pools", out=tmp_path, figures_only=True).figures
    assert (figure.name, Image.open(figure).width > 500) == ("clear-space-fp.png", True)


def test_the_committed_phantom_study_has_all_13_verdicts_and_its_figures_follow_from_its_results(tmp_path):
    folder, study = ROOT / "leaderboards/paper-phantom", read_study("paper-phantom")
    results = read_results(folder)
    verdicts = [judge_in(study, comparison, results) for comparison in study.comparisons]
    stored = json.loads((folder / "verdicts.json").read_text())
    assert len(stored) == 13
    assert [*map(str, verdicts)] == [str(cleanslide.Verdict.model_validate(each)) for each in stored]
    (tmp_path / "results").symlink_to(folder / "results")
    figures = cleanslide.analyse("paper-phantom", out=tmp_path, figures_only=True).figures
    assert [(path.name, Image.open(path).width > 500) for path in figures] == [
        ("ladder.png", True),
        ("clear-space.png", True),
    ]
