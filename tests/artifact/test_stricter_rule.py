import numpy as np
import pytest
from scipy import stats

import cleanslide
from cleanslide.artifact.compare import judge_in
from cleanslide.artifact.study import ArtifactStudy
from makers import result_of
from simulation import confirmations


def strict(old, new, **changes):
    return cleanslide.compare(result_of("old", old), result_of("new", new, **changes)).strict


def test_it_is_a_sign_test_beyond_a_margin_in_which_slides_with_nothing_to_lose_do_not_count():
    found = strict([4700, *[100] * 12, 0, 0, 0], [700, *[20] * 10, 70, 100, 0, 0, 5])
    assert found.margin == pytest.approx(np.exp(-stats.norm.ppf(0.95) * 0.2 * 2**0.5), abs=1e-4)
    assert (found.outcome, found.cases, found.below, found.above) == ("confirmed", 16, 11, 3)
    assert found.p == pytest.approx(stats.binomtest(11, 14, alternative="greater").pvalue)


def test_what_the_papers_rule_confirms_may_be_too_little_for_ours():
    for old, new, outcome, why in (
        ([1000] * 4, [100] * 4, "too few cases", "n = 4"),
        ([1000] * 16, [700] * 16, "not confirmed", "the pooled ratio is not under 0.63"),
        ([4700, *[100] * 15], [700, *[70] * 15], "not confirmed", "too few of the cases agree"),
    ):
        verdict = cleanslide.compare(result_of("old", old), result_of("new", new))
        assert (verdict.outcome, verdict.strict.outcome, why in str(verdict)) == ("confirmed", outcome, True)


def test_it_cannot_be_bought_with_sensitivity():
    assert [strict([1000] * 5, [0] * 5, focus=focus).outcome for focus in (700, 0)] == ["confirmed", "not confirmed"]


def test_the_margin_narrows_with_seeds_that_agree_and_widens_with_seeds_that_do_not():
    def margin(*counts):
        old = [result_of("old", [count] * 8, seed) for seed, count in enumerate(counts)]
        return cleanslide.compare(old, [result_of("new", [500] * 8, seed) for seed in range(len(counts))]).strict.margin

    assert margin(1000, 4000) < margin(1000) < margin(1000, 1000) < margin(*[1000] * 9) == 0.8


@pytest.mark.parametrize("fits", [1, 4])
def test_in_simulation_seeds_are_seldom_confirmed_and_a_sixfold_drop_mostly_is(fits):
    paper, _, ours = confirmations(16, None, fits, noise=2, trials=200)
    assert ours <= 0.05 < paper
    assert confirmations(16, None, fits, drop=6, trials=100)[2] >= 0.8


def judged(criteria, comparisons, *results):
    arms = {name: {"detector": "d", "pool": "entropy"} for name in ("old", "new")}
    pairs = [{"baseline": "old", "candidate": "new"} | each for each in comparisons]
    design = ArtifactStudy(dataset="d", seeds=[42, 7], arms=arms, criteria=criteria, comparisons=pairs)
    return judge_in(design, design.comparisons[0], results)


def test_seeds_that_are_not_judged_still_widen_the_margin():
    counts = ("old", 1000, 42), ("old", 200, 7), ("new", 500, 42), ("new", 900, 7)
    verdict = judged({"r": {"kind": "ratio"}}, [{"seeds": [42]}], *(result_of(a, [n] * 8, s) for a, n, s in counts))
    assert (verdict.outcome, verdict.strict.outcome) == ("confirmed", "not confirmed")


def test_it_takes_the_studys_own_bar_for_sensitivity_from_another_comparison_of_the_same_arms():
    criteria = {"r": {"kind": "ratio"}, "s": {"kind": "sensitivity", "tolerances": {"focus": 0.05}}}
    results = result_of("old", [600] * 8), result_of("new", [100] * 8, focus=660)
    both = [{"criteria": ["r"]}, {"criteria": ["s"]}]
    assert [judged(criteria, both[:n], *results).strict.outcome for n in (1, 2)] == ["not confirmed", "confirmed"]


@pytest.mark.parametrize("folds", [["f1"], ["F2"], ["F1", "F9"]])
def test_a_guard_on_folds_that_lack_its_artifact_is_never_met(folds):
    criteria = {"s": {"kind": "sensitivity", "folds": {"focus": folds}}}
    (tested,) = judged(criteria, [{}], result_of("old", [600] * 8), result_of("new", [100] * 8)).criteria
    assert (tested.outcome, "The folds are F1, F2, F3, F4" in tested.text) == ("undefined", True)
