import json

import numpy as np
import pytest
from scipy import stats

import cleanslide
from makers import cli, result_of, slide_counts, write_result

BASE = [1000, 1200, 800, 1000]


def outcomes(verdict):
    return {tested.name: tested.outcome for tested in verdict.criteria}


def test_a_sixfold_drop_is_confirmed_with_each_criterions_figure():
    verdict = cleanslide.compare(result_of("old", BASE), result_of("new", [150, 200, 120, 150], focus=680))
    assert verdict.summary == "Confirmed: new against old on made-up (synthetic) meets every criterion."
    for figure in ("0.1000 to 0.0155, a ratio of 0.155", "lower in 4 of 4", "focus 0.700 to 0.680", "Only one seed"):
        assert figure in str(verdict)


@pytest.mark.parametrize(
    ("false_positives", "outcome"),
    [
        ([800, 960, 640, 800], "met"),
        ([801, 960, 640, 800], "not met"),
        ([0, 0, 0, 1000], "met"),
        ([0, 0, 800, 1000], "not met"),
    ],
)
def test_the_ratio_needs_its_size_and_three_folds_of_four(false_positives, outcome):
    assert outcomes(cleanslide.compare(result_of("old", BASE), result_of("new", false_positives)))["ratio"] == outcome


@pytest.mark.parametrize(("focus", "outcome"), [(670, "confirmed"), (669, "not confirmed"), (0, "not confirmed")])
def test_false_positives_cannot_be_bought_with_sensitivity(focus, outcome):
    assert cleanslide.compare(result_of("old", BASE), result_of("new", [0] * 4, focus=focus)).outcome == outcome


def test_more_false_positives_everywhere_is_contradicted():
    assert cleanslide.compare(result_of("old", BASE), result_of("new", [2000] * 4)).outcome == "contradicted"


def test_a_gain_that_one_slide_carries_is_inconclusive():
    verdict = cleanslide.compare(result_of("old", [4700, 10, 10, 10]), result_of("new", [100, 9, 9, 30]))
    assert outcomes(verdict) == {"ratio": "met", "sensitivity": "met", "bootstrap": "inconclusive"}
    assert verdict.outcome == "inconclusive"


@pytest.mark.parametrize("old", [[0, 0, 0, 0], [500, 0, 0, 0], []])
def test_undefined_ratios_are_null_and_never_confirm(old):
    verdict = cleanslide.compare(result_of("old", old), result_of("new", [1] * len(old)))
    assert verdict.outcome != "confirmed"
    assert json.loads(json.dumps(verdict.model_dump(), allow_nan=False))["criteria"][2]["figures"]["high"] is None


def test_the_paired_interval_agrees_with_scipys():
    rng = np.random.default_rng(1)
    old = rng.integers(50, 5000, 55)
    new = (old * rng.uniform(0.4, 1.1, 55)).astype(int)
    figures = cleanslide.compare(result_of("old", old.tolist()), result_of("new", new.tolist())).criteria[2].figures
    theirs = stats.bootstrap(
        (old, new),
        lambda a, b, axis: b.sum(axis) / a.sum(axis),
        paired=True,
        method="percentile",
        confidence_level=0.975,
        n_resamples=20_000,
        rng=rng,
    )
    assert (figures["low"], figures["high"]) == pytest.approx(tuple(theirs.confidence_interval), abs=0.003)


@pytest.mark.parametrize(("old", "within"), [(170, True), (1000, False)])
def test_the_seed_floor_stands_beside_the_verdict(old, within):
    seeds = [result_of("new", [157] * 4), result_of("new", [117] * 4, seed=7)]
    verdict = cleanslide.compare(result_of("old", [old] * 4), seeds)
    assert verdict.criteria[0].figures["candidate"] == pytest.approx(0.0137)
    assert verdict.seed_floor.within is within
    assert "old has only one seed; the 2 seeds of new run from 0.0117 to 0.0157, a ratio of 0.745" in str(verdict)


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ([{"dataset": {"name": "made-up", "digest": "e", "origin": "real"}}], "different data sets"),
        ([{"protocol": {"digest": "q"}}], "different protocols"),
        ([{"incomplete": "cells are NaN."}], "incomplete"),
        ([{}, {}], "a seed is given twice"),
        ([{}, {"pool": {"name": "given"}, "seed": 1}], "differ in detector, pool or experiment"),
    ],
)
def test_what_is_not_comparable_is_refused(candidate, message):
    with pytest.raises(cleanslide.BadInput, match=message):
        cleanslide.compare(result_of("old", BASE), [result_of("new", BASE, **changes) for changes in candidate])


def test_the_command_takes_seeds_as_a_pattern_a_list_or_a_folder(tmp_path):
    write_result(result_of("old", BASE), tmp_path / "old.json")
    for seed in (1, 2):
        write_result(result_of("new", [100 * seed] * 4, seed=seed), tmp_path / f"new/n.{seed}.json")
    for side in ("new", "new/n.*", "new/n.1.json,new/n.2.json"):
        verdict = json.loads(cli("compare", "old.json", side, "--json", cwd=tmp_path).stdout)
        assert (verdict["outcome"], verdict["candidate"]["seeds"]) == ("confirmed", [1, 2])


def test_both_broken_files_are_named(tmp_path):
    (tmp_path / "a.json").write_text("{")
    (tmp_path / "b.json").write_text('{"schema_version": 2}')
    done = cli("compare", "a.json", "b.json", cwd=tmp_path)
    assert done.returncode == 2
    assert "a.json: not valid JSON" in done.stderr
    assert "b.json: has format version 2" in done.stderr


def test_a_rise_from_no_false_positives_is_contradicted():
    assert cleanslide.compare(result_of("old", [0] * 4), result_of("new", [3000] * 4)).outcome == "contradicted"


def test_a_confirmation_within_the_seed_floor_says_so_first():
    seeds = [result_of("new", [100] * 4), result_of("new", [200] * 4, seed=7)]
    assert cleanslide.compare(result_of("old", [200] * 4), seeds).summary.endswith("by no more than seeds do.")


def test_a_studys_class_names_match_in_any_case_and_other_seeds_are_pointed_out(tmp_path):
    (tmp_path / "study.toml").write_text(
        'dataset = "x"\ncriteria.s = { kind = "sensitivity", tolerances = { Focus = 0.01 } }'
    )
    verdict = cleanslide.compare(result_of("old", BASE), result_of("new", BASE, 7, focus=660), study=tmp_path)
    assert verdict.outcome == "not confirmed"
    assert verdict.cautions[0] == "new has the seeds [7], not the study's [42]."


def test_by_default_a_candidate_that_finds_no_folds_is_not_confirmed():
    def arm(name, false, folds):
        result = result_of(name, [false] * 8)
        return result.model_copy(update={"slides": [*result.slides, slide_counts("folded", fold=(folds, 1000))]})

    outcomes = [cleanslide.compare(arm("old", 600, 900), arm("new", 100, folds)).outcome for folds in (900, 0)]
    assert outcomes == ["confirmed", "not confirmed"]
