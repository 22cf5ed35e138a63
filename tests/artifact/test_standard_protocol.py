"""The standard protocol on a pale cohort with ink, where the paper's gives wrong numbers."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.cache.store import Cache
from makers import cli, dataset_at
from sections import PEN, drawn, scanned, section, stroke

HEADLINE = ["mean_sensitivity_at_5pct_fp", "dice", "auroc", "average_precision"]
BLUR, FOLD = (520, 500, 640, 600), (250, 330, 256, 480)  # Boxes at 4 µm a pixel. The fold is 24 µm wide.


def shape(name, left, top, right, bottom):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return polygon(name, ring)


def polygon(name, ring):
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}


def cells_in(left, top, right, bottom):
    return drawn(cv2.rectangle, (left, top), (right - 1, bottom - 1), 1, -1)[::2, ::2]


@pytest.fixture(scope="module")
def pale(tmp_path_factory):
    """Six slides, each with blur, a thin fold and a pen stroke that runs off the section."""
    folder, rows = tmp_path_factory.mktemp("pale"), ["slide,annotation,fold,mpp"]
    ring = cv2.findContours(PEN.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0][:, 0].tolist()
    for number in range(6):
        density, _ = section("fat" if number == 5 else "pale", rng := np.random.default_rng(number))
        Image.fromarray(scanned(density + stroke("black", rng), rng)).save(folder / f"s{number}.png")
        shapes = [shape("Focus", *BLUR), shape("Fold", *FOLD), polygon("Pen", [*ring, ring[0]])]
        (folder / f"s{number}.json").write_text(json.dumps(shapes))
        rows.append(f"s{number}.png,s{number}.json,{'AB'[number % 2]},4")
    (folder / "slides.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def truth(pale, shared_cache):
    return np.float32(dataset_at(pale, Cache.open(shared_cache)).slides[0].truth.labels() > 0)


@pytest.fixture
def score(pale, shared_cache, tmp_path):
    def score(name, make_map, dataset=pale, **options):
        (maps := tmp_path / name).mkdir()
        for number in range(6):
            made = make_map(np.random.default_rng(number))
            if made.dtype == bool:
                Image.fromarray(made).save(maps / f"s{number}.png")
            else:
                np.save(maps / f"s{number}", made)
        options = {"out": tmp_path / "out", "cache": shared_cache, "workers": 1, "overlays": False} | options
        return cleanslide.score(dataset=dataset, maps=maps, name=name, **options).results[0]

    return score


def headline(result):
    return [getattr(result.metrics, name).value for name in HEADLINE]


def test_the_truth_wins_every_column_thin_folds_included(score, truth, tmp_path):
    exact, noisy = score("exact", lambda _: truth), score("noisy", lambda rng: truth + rng.normal(0, 0.01, truth.shape))
    for result in (exact, noisy):
        assert headline(result) == [1, 1, 1, 1]
        assert {each.value for each in result.metrics.dice_by_class.values()} == {1}
        assert {each.value for each in result.metrics.fp.values()} == {0}
    assert score("mask", lambda _: truth > 0).metrics.dice_at_threshold.value == 1
    board = (tmp_path / "out/leaderboard.md").read_text()
    assert "| Sensitivity at 5% FP | Dice (upper bound) | AUROC | Average precision | Dice at own threshold |" in board
    assert ("## Under the paper's threshold rule" in board, "flags nothing" in board) == (True, False)


def test_rounding_to_8_bits_moves_no_column(score, truth):
    def chances(rng):
        return 1 / (1 + np.exp(4 - 3 * truth - rng.normal(0, 1, truth.shape)))

    rounded = score("rounded", lambda rng: np.uint8(np.round(255 * chances(rng))))
    assert headline(rounded) == pytest.approx(headline(score("exact", chances)), abs=0.01)


def test_a_map_of_the_ink_alone_does_not_tie_with_the_truth_and_a_board_says_what_was_lost(score, truth, tmp_path):
    ink = truth * ~(cells_in(*BLUR) | cells_in(*FOLD))
    standard, paper = score("ink", lambda _: ink), score("old", lambda _: ink, protocol="paper", out=tmp_path / "paper")
    assert standard.metrics.mean_sensitivity_at_5pct_fp.value == pytest.approx((1 + 0.05 + 0.05) / 3, abs=0.01)
    shares = {name: each.value for name, each in standard.metrics.ranked_share.items()}
    on_tissue = (PEN & section("pale", np.random.default_rng(0))[1]).sum() / PEN.sum()
    assert shares == {"focus": 1, "fold": 1, "pen": pytest.approx(on_tissue, abs=0.04)}
    assert paper.metrics.ranked_share["focus"].value < 0.9
    for folder, lost in (("out", ["pen"]), ("paper", ["focus"])):
        board = (tmp_path / folder / "leaderboard.md").read_text()
        assert [name for name in ("focus", "pen") if f"Of the annotated {name}" in board] == lost


def test_false_positives_are_given_with_no_clean_slide_and_apart_for_clear_space(score, truth):
    """The last slide's section is dense on its left and fat on its right. The others are dense, though pale."""
    blot = cells_in(660, 420, 720, 480)
    result = score("blot", lambda _: (truth > 0) | blot)
    metrics, slides = result.metrics, result.slides
    assert (metrics.clean_fp["entropy"].value, metrics.fp["all"].n) == (None, 6)
    assert [slide.clear.at_or_above for slide in slides] == [[0]] * 5 + [[blot.sum()]]
    assert metrics.fp["clear_space"].value == pytest.approx(blot.sum() / sum(s.clear.cells for s in slides))
    assert metrics.fp["clear_space"].value > metrics.fp["all"].value > metrics.fp["dense"].value
    assert metrics.fp["all"].value == pytest.approx(6 * blot.sum() / sum(s.ranked["unannotated"] for s in slides))


def test_with_no_card_only_an_artifacts_name_is_a_type(score, truth, pale, tmp_path):
    own = shutil.copytree(pale, tmp_path / "own")
    for file in own.glob("*.json"):
        more = [shape("Tumor", 300, 560, 400, 640), shape("Batch 7", 600, 340, 660, 400)]
        file.write_text(json.dumps(json.loads(file.read_text()) + more))
    result = score("truth", lambda _: truth, own)
    assert (headline(result), [*result.metrics.dice_by_class]) == ([1, 1, 1, 1], ["focus", "fold", "pen"])
    assert "s0: no class claims the shapes batch 7; counted as 'other'." in result.notes
    assert "tumor" in score("old", lambda _: truth, own, protocol="paper").metrics.dice_by_class


def test_compare_first_says_who_is_better_as_the_board_does(score, truth, tmp_path):
    def noisy(level):
        return lambda rng: truth + rng.normal(0, level * rng.uniform(0.8, 1.2), truth.shape)

    rough, twin = score("rough", noisy(0.6)), score("twin", lambda rng: noisy(0.6)(rng.spawn(1)[0]))
    good = score("good", noisy(0.01))
    verdict = cleanslide.compare(rough, good)
    gain = 1 - rough.metrics.mean_sensitivity_at_5pct_fp.value
    assert str(verdict).startswith("Better: good against rough")
    assert verdict.ranking.difference.value == pytest.approx(gain)
    assert (verdict.outcome, cleanslide.compare(good, rough).outcome) == ("confirmed", "contradicted")
    assert cleanslide.compare(rough, twin).ranking.outcome == "inconclusive"
    (standings,) = cleanslide.board(tmp_path / "out", out=tmp_path / "site").standings
    assert [standings.ranks[entry].tied_with for entry in standings.entries] == [[], [3], [2]]


def test_a_better_rank_is_not_confirmed_if_it_costs_all_the_folds(score, truth):
    rough = score("rough", lambda rng: truth + rng.normal(0, 0.6, truth.shape))
    verdict = cleanslide.compare(rough, score("blind", lambda _: truth * ~cells_in(*FOLD)))
    assert (verdict.ranking.outcome, verdict.outcome) == ("better", "not confirmed")


def test_results_of_the_two_protocols_are_never_mixed(score, truth, pale, tmp_path):
    new, old = score("a", lambda _: truth), score("b", lambda _: truth, protocol="paper", out=tmp_path / "paper")
    with pytest.raises(cleanslide.BadInput, match="different protocols"):
        cleanslide.compare(old, new)
    assert len(cleanslide.board([tmp_path / "out", tmp_path / "paper"], out=tmp_path / "site").standings) == 2
    shutil.rmtree(tmp_path / "a")
    score("a", lambda _: truth, protocol="paper", out=tmp_path / "old")
    with pytest.raises(cleanslide.BadInput, match=r"under the standard protocol, and .* under the paper's protocol"):
        cleanslide.check(tmp_path / "out", against=tmp_path / "old")
    for arguments, cause in (
        (["smoke", "--protocol", "paper"], "--protocol goes with --dataset"),
        (["--dataset", pale, "--detector", "texture", "--protocol", "papers"], "'standard' or 'paper'"),
    ):
        done = cli("run", *arguments, "--out", tmp_path / "none")
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_fold_with_no_artifact_is_named_and_does_not_pass_for_one_with_no_false_positives(
    score, truth, pale, tmp_path
):
    own = shutil.copytree(pale, tmp_path / "own")
    (own / "slides.csv").write_text((own / "slides.csv").read_text().replace("s5.json,B", "clean,C"))
    assert score("truth", lambda _: truth, own).metrics.fp["all"].n == 5
    assert "No artifact lies in fold C" in (tmp_path / "out/leaderboard.md").read_text()


def test_the_truth_does_not_lose_to_a_mask_by_the_papers_rule(score, truth):
    verdict = cleanslide.compare(score("mask", lambda _: truth > -1), score("truth", lambda _: truth))
    assert (str(verdict).startswith("Not ranked"), verdict.outcome) == (True, "inconclusive")
