import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from cleanslide.artifact.counts import count_curves
from cleanslide.artifact.metrics import measure
from cleanslide.results.bootstrap import case_weights
from makers import slide_counts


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


def test_an_interval_agrees_with_scipys_bootstrap():
    rng = np.random.default_rng(0)
    false, cells = rng.integers(0, 500, 30), rng.integers(1000, 9000, 30)
    ours = measure(
        [slide_counts(str(i), false=int(f), cells=int(c)) for i, (f, c) in enumerate(zip(false, cells, strict=True))]
    )
    theirs = stats.bootstrap(
        (false, cells), lambda f, c, axis: f.sum(axis) / c.sum(axis), paired=True, method="percentile", rng=rng
    )
    estimate = ours.clean_fp["entropy"]
    assert (estimate.low, estimate.high) == pytest.approx(tuple(theirs.confidence_interval), rel=0.03)


def test_a_resample_draws_whole_cases_within_strata():
    slides = [slide_counts("a", case="p"), slide_counts("b", case="p"), slide_counts("c")]
    weights = case_weights([*slides, *(slide_counts(name, pen=(0, 1)) for name in "def")], 200, seed=0)
    assert np.array_equal(weights[:, 0], weights[:, 1])
    assert set(weights[:, 0]) == {0, 1, 2}
    assert (weights[:, 1:3].sum(axis=1) == 2).all()
    assert (weights[:, 3:].sum(axis=1) == 3).all()


def from_scores(folder, **folds):
    """Each fold is a list of slides, and each slide its scores by class."""
    slides = []
    for fold, values in folds.items():
        _, curves = count_curves(({name: np.float32(v) for name, v in slide.items()} for slide in values), folder)
        for curve in curves:
            found = {name: (0, cells) for name, cells in curve.cells.items() if name != "unannotated"}
            slides.append(slide_counts(str(len(slides)), fold, **found).model_copy(update={"curve": curve}))
    return measure(slides)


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
