from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cleanslide
import simulation
from cleanslide.results.table import places_for
from makers import result_of
from many_results import scored, stored


@pytest.mark.parametrize("design", [(4, None, 4), (16, None, 1), (55, 0.25, 1)])
def test_intervals_of_clean_fp_hold_the_truth(design):
    assert 0.93 <= simulation.coverage(*design, trials=400)[0] <= 0.995


@pytest.mark.parametrize("design", [(4, 4, 0.1), (16, 1, 0.3), (16, 4, 0.1)])
def test_intervals_of_the_ranking_hold_the_truth_and_equal_detectors_seldom_differ(design):
    held, _, false_leads, _ = simulation.ranking(*design, trials=300)
    assert (0.93 <= held <= 0.995, false_leads <= 0.07) == (True, True)


def test_compare_and_the_board_agree_on_every_pair(tmp_path):
    arms = {f"a{n}": [scored(f"a{n}", 1.5 + n / 25, seed) for seed in (7, 42)[: 1 + n % 2]] for n in range(10)}
    (standings,) = cleanslide.board(stored(tmp_path, *chain(*arms.values())), out=tmp_path / "site").standings
    outcomes = []
    for one, rank in standings.ranks.items():
        for other, theirs in standings.ranks.items():
            if theirs.place > rank.place:
                outcomes.append(cleanslide.compare(arms[other.name], arms[one.name][::-1]).ranking.outcome)
                assert outcomes[-1] == ("inconclusive" if theirs.place in rank.tied_with else "better")
    assert {*outcomes} == {"better", "inconclusive"}


@given(st.floats(-1e-2, 1e-2), st.sampled_from([0.8, 0.05, 0.125]))
def test_a_rounded_figure_stays_on_its_side_of_the_bar(offset, bar):
    value = bar + np.round(offset, 11)
    assert (float(f"{value:.{places_for(lambda x: x <= bar, value)}f}") <= bar) == (value <= bar)


def test_a_verdict_just_past_its_bar_shows_why():
    old, new = result_of("old", [5000] * 8), result_of("new", [4000] * 7 + [4004])
    assert "a ratio of 0.8001 (needs 0.8 or less)" in str(cleanslide.compare(old, new))
    assert "a ratio of 0.800 (needs 0.8 or less)" in str(cleanslide.compare(old, result_of("new", [4000] * 8)))
