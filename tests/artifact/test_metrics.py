import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score, roc_curve

from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.ranking import ClearSpace
from cleanslide.artifact.maps.curves import count_curves
from cleanslide.artifact.metrics import measure as measure_under
from cleanslide.artifact.slide_counts import ClearCounts
from cleanslide.results.bootstrap import sample_weights
from makers import slide_counts
from many_results import THRESHOLDS, scored


def measure(slides, protocol="paper"):
    return measure_under(slides, protocol)


def test_counts_are_pooled_by_summing_cells():
    metrics = measure(
        [
            slide_counts("a", false=100, cells=1000),
            slide_counts("b", "F2", false=0, cells=9000),
            slide_counts("c", false=50, pen=(30, 100), bubble=(0, 0), other=(10, 50)),
            slide_counts("d", "F2", false=0, pen=(270, 300)),
        ]
    )
    assert (metrics.clean_fp["entropy"].value, metrics.clean_fp["entropy"].n) == (0.01, 2)
    assert metrics.sensitivity["pen"].value == 0.75
    assert metrics.sensitivity["bubble"].model_dump() == {"value": None, "low": None, "high": None, "n": 0}
    assert "other" not in metrics.sensitivity
    assert metrics.precision.value == pytest.approx(310 / 460)
    assert metrics.f1.value == pytest.approx(2 * 310 / (2 * 310 + 150 + 140))
    assert metrics.auroc.value is None


def test_one_case_gives_no_interval():
    estimate = measure([slide_counts("a", case="p", false=5), slide_counts("b", case="p")]).clean_fp["entropy"]
    assert estimate.model_dump() == {"value": 0.00025, "low": None, "high": None, "n": 2}


def test_with_many_cases_an_interval_agrees_with_scipys_bootstrap():
    rng = np.random.default_rng(0)
    false, cells = rng.integers(0, 1000, 300), rng.integers(1000, 3000, 300)
    ours = measure(
        [slide_counts(str(i), false=int(f), cells=int(c)) for i, (f, c) in enumerate(zip(false, cells, strict=True))]
    )
    theirs = stats.bootstrap(
        (false, cells), lambda f, c, axis: f.sum(axis) / c.sum(axis), paired=True, method="percentile", rng=rng
    )
    estimate = ours.clean_fp["entropy"]
    assert (estimate.low, estimate.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.003)


@pytest.mark.parametrize("cases", [4, 16, 55])
def test_cases_that_all_agree_leave_room_for_one_that_does_not(cases):
    estimate = measure([slide_counts(str(case)) for case in range(cases)]).clean_fp["entropy"]
    assert (estimate.low, estimate.high) == (0, pytest.approx(stats.beta.ppf(0.975, 0.3, cases), rel=0.15))


def test_the_slides_of_a_case_share_their_weight():
    weights = sample_weights([slide_counts("a", case="p"), slide_counts("c"), slide_counts("b", case="p")], 200)
    assert np.array_equal(weights[:, 0], weights[:, 2])
    assert (weights[0].tolist(), (weights[1:, 0] != weights[1:, 1]).all()) == ([1, 1, 1], True)


def from_scores(folder, protocol="paper", **folds):
    """Each fold is a list of slides, and each slide its scores by class."""
    slides = []
    for fold, values in folds.items():
        by_class = ({name: np.float32(v) for name, v in slide.items()} for slide in values)
        _, curves = count_curves(by_class, folder, by_type=protocol == "standard")
        for curve in curves:
            found = {name: (0, cells) for name, cells in curve.cells.items() if name != "unannotated"}
            slides.append(slide_counts(str(len(slides)), fold, **found).model_copy(update={"curve": curve}))
    return measure(slides, protocol)


@given(seed=st.integers(0, 999), shift=st.floats(-1, 4), step=st.sampled_from([1e-9, 0.5]), size=st.integers(300, 9000))
def test_metrics_from_the_stored_counts_match_scikit_learns_from_every_cell(tmp_path_factory, seed, shift, step, size):
    rng = np.random.default_rng(seed)
    negatives, positives = (
        np.float32(np.round(rng.normal(mean, 1, n) / step) * step) for mean, n in ((0, 20_000), (shift, size))
    )
    slides = [{"unannotated": negatives[:5000]}, {"unannotated": negatives[5000:], "pen": positives}]
    metrics = from_scores(tmp_path_factory.mktemp("curve"), F1=slides)
    truth, scores = np.repeat([0, 1], [20_000, size]), np.concatenate([negatives, positives])
    assert metrics.auroc.value == pytest.approx(roc_auc_score(truth, scores), abs=0.002)
    fp, tp, _ = roc_curve(truth, scores, drop_intermediate=False)
    for rate, found in ((0.01, metrics.sensitivity_at_1pct_fp), (0.05, metrics.sensitivity_at_5pct_fp)):
        assert found["pen"].value == pytest.approx(np.interp(rate + 1e-12, fp, tp), abs=1e-6)
    untied = scores + rng.uniform(0, step / 2, len(scores))
    assert metrics.average_precision.value == pytest.approx(
        average_precision_score(truth, untied), abs=0.02 if step > 0.1 else 0.005
    )


def test_a_constant_score_is_chance(tmp_path):
    metrics = from_scores(tmp_path, F1=[{"unannotated": np.ones(900), "pen": np.ones(100)}])
    assert (metrics.auroc.value, metrics.average_precision.value, metrics.sensitivity_at_5pct_fp["pen"].value) == (
        0.5,
        0.1,
        0.05,
    )


def test_painting_suspect_slides_whole_does_not_score_as_perfect(tmp_path):
    slides = [{"unannotated": np.zeros(1000)}, {"unannotated": np.ones(1000), "pen": np.ones(100)}]
    metrics = from_scores(tmp_path, F1=slides)
    assert (metrics.auroc.value, metrics.sensitivity_at_5pct_fp["pen"].value) == (0.75, 0.1)


def test_folds_are_averaged_and_never_pooled(tmp_path):
    def fold(clean, inked):
        return [{"unannotated": np.full(100, clean), "pen": np.full(10, inked)}]

    metrics = from_scores(tmp_path, F1=fold(0, 1), F2=fold(10, 11), F3=fold(5, 5), F4=[{"unannotated": np.ones(9)}])
    assert metrics.auroc.value == pytest.approx((1 + 1 + 0.5) / 3)
    assert metrics.auroc.n == 3


@given(seed=st.integers(0, 999), shift=st.floats(0, 5), size=st.integers(800, 5000))
def test_dice_and_precision_by_type_match_scikit_learns_without_the_other_types(tmp_path_factory, seed, shift, size):
    rng = np.random.default_rng(seed)
    sides = {"unannotated": (0, 30_000), "fold": (shift, size), "pen": (6, 20_000), "other": (-2, 9000)}
    scores = {name: np.float32(rng.normal(mean, 1, n)) for name, (mean, n) in sides.items()}
    metrics = from_scores(tmp_path_factory.mktemp("curve"), "standard", F1=[scores])
    for types, dice, precision in (
        (["fold"], metrics.dice_by_class["fold"], metrics.average_precision_by_class["fold"]),
        (["fold", "pen"], metrics.dice, metrics.average_precision),
    ):
        values = np.concatenate([scores[name] for name in ("unannotated", *types)])
        truth = np.arange(len(values)) >= 30_000
        p, r, _ = precision_recall_curve(truth, values)
        assert dice.value == pytest.approx(np.max(2 * p * r / np.maximum(p + r, 1e-9)), abs=0.002)
        assert precision.value == pytest.approx(average_precision_score(truth, values), abs=0.005)


@pytest.mark.parametrize(
    "stray",
    [
        [{"debris": 1}, {}],  # One cell.
        [{"debris": 390}, {"debris": 391}],  # A cell short of 0.05 mm².
        [{"debris": 5000}, {"debris": 1}],  # In one case, but for a cell.
    ],
)
def test_a_type_with_too_little_is_shown_but_moves_no_rank(tmp_path, stray):
    def ranking(extras):
        slides = [
            {"unannotated": np.linspace(0, 1, 9000), "fold": np.full(900, 2)}
            | {k: np.full(n, -1) for k, n in x.items()}
            for x in extras
        ]
        return from_scores(tmp_path, "standard", F1=slides[:1], F2=slides[1:])

    metrics = ranking(stray)
    assert (metrics.mean_sensitivity_at_5pct_fp.value, metrics.sensitivity_at_5pct_fp["debris"].value) == (1, 0)
    assert ranking([{"debris": 391}, {"debris": 391}]).mean_sensitivity_at_5pct_fp.value == 0.5


def test_a_stray_cell_in_an_otherwise_clean_fold_moves_no_column(tmp_path):
    clean = {"unannotated": np.linspace(0, 1, 9000)}
    marked = [clean | {"fold": np.full(900, 2)}] * 2
    metrics = from_scores(tmp_path, "standard", F1=marked, F2=[clean | {"fold": [0.1]}])
    found = metrics.mean_sensitivity_at_5pct_fp, metrics.dice, metrics.auroc, metrics.average_precision
    assert (min(each.value for each in found) > 0.999, metrics.fp["all"].value) == (True, 0)


def with_clear_space(name, seed, shift):
    """Dense tissue scores N(0, 1), and as much clear-space tissue scores about `shift` higher."""
    result, rng = scored(name, 2), np.random.default_rng(seed)
    slides = []
    for slide in result.slides:
        dense, clear = (np.round(5000 * stats.norm.sf(THRESHOLDS, mean)) for mean in (0, rng.normal(shift, 0.05)))
        steps = slide.curve.at_or_above | {"unannotated": np.int64(dense + clear).tolist()}
        counts = ClearCounts(cells=5000, at_or_above=np.int64(clear).tolist(), rule=(0, 0))
        slides.append(
            slide.model_copy(update={"curve": slide.curve.model_copy(update={"at_or_above": steps}), "clear": counts})
        )
    return result.model_copy(update={"slides": slides}).with_metrics(keep=False)


@pytest.mark.parametrize(
    ("shift", "outcome"), [(0, "met"), (0.9, "not met"), (1, "inconclusive"), (1.3, "contradicted")]
)
def test_clear_space_is_judged_at_the_threshold_that_dense_tissue_sets(shift, outcome):
    old, new = with_clear_space("old", 0, 1), with_clear_space("new", 1, shift)
    assert new.metrics.clear_space_fp_at_5pct_dense.value == pytest.approx(stats.norm.sf(1.645, shift), abs=0.006)
    assert ClearSpace().test(ArmResults((old,)), ArmResults((new,)), ())[0] == outcome


def test_a_card_can_keep_a_type_out_of_the_ranking():
    slides = scored("a", 2).slides
    metrics = measure_under(slides, "standard", ["fold", "pen"])
    found = [metrics.sensitivity_at_5pct_fp[name].value for name in ("fold", "pen")]
    assert metrics.mean_sensitivity_at_5pct_fp.value == pytest.approx(np.mean(found))
