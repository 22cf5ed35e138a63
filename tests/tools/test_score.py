import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import cleanslide
from cleanslide.cache.store import Cache
from makers import BLOT, DARKNESS, HEIGHT, WIDTH, layouts_at, write_detector
from threshold_rule import protocol_flags


@pytest.fixture
def score(cohort, warm, tmp_path):
    def score(make_map=None, maps=tmp_path / "maps", name="tool", protocol="standard"):
        maps.mkdir(exist_ok=True)
        for number in range(6) if make_map else ():
            np.save(maps / f"s{number}.npy", make_map(number))
        options = {"workers": 1, "overlays": False, "protocol": protocol}
        return cleanslide.score(dataset=cohort, maps=maps, name=name, out=tmp_path / "out", **options).results[0]

    return score


def noisy(number):
    ink = np.zeros((HEIGHT, WIDTH))
    ink[BLOT] = number % 2
    return ndimage.gaussian_filter(np.random.default_rng(number).normal(size=(192, 256)), 2) * 5 + ink[::8, ::8]


@pytest.mark.parametrize("protocol", ["paper", "standard"])
def test_counts_and_auroc_equal_a_plain_reading_of_the_protocol(score, cohort, warm, protocol):
    result, cache = score(noisy, protocol=protocol), Cache.open(warm)
    layouts = layouts_at(cohort, cache, protocol)
    aurocs = []
    for fold in ([0, 1], [2, 3], [4, 5]):
        maps, truths = [noisy(number) for number in fold], [layouts[number].slide.truth.labels() > 0 for number in fold]
        for region in ("entropy", "saturation"):
            regions = [layouts[number].region(region) for number in fold]
            for number, flags, truth, cells in zip(fold, protocol_flags(maps, regions), truths, regions, strict=True):
                counts = result.slides[number].regions[region]
                assert counts.total == cells.sum()
                assert counts.false_positives == (flags & ~truth).sum() > 0
                assert counts.flagged.get("artifact", 0) == (flags & truth).sum()
        ranked, scores = np.stack([layouts[number].region("ranked") for number in fold]), np.stack(maps)
        if protocol == "paper":
            scores = ndimage.gaussian_filter(np.where(ranked, scores, np.percentile(scores[ranked], 65)), (0, 2, 2))
        aurocs.append(roc_auc_score(np.stack(truths)[ranked], scores[ranked]))
    assert result.metrics.auroc.value == pytest.approx(np.mean(aurocs), abs=0.001)
    assert (result.provenance.runtime, result.seed, result.incomplete) == ("supplied", None, None)


def test_a_map_is_judged_as_the_same_scores_from_a_detector_are(score, run, cohort, tmp_path):
    supplied = score(lambda number: -np.float32(Image.open(cohort / f"s{number}.png"))[4::8, 4::8, 0])
    ran = run(write_detector(tmp_path / "dark", DARKNESS)).results[0]
    assert (supplied.slides, supplied.protocol, supplied.dataset) == (ran.slides, ran.protocol, ran.dataset)


def test_neither_the_maps_resolution_nor_its_scale_matters(score):
    plain = score(noisy).metrics
    assert score(lambda number: np.kron(noisy(number), [[3e6, -1e6], [1e6, 1e6]])).metrics == plain
    assert score(lambda number: noisy(number)[None] * 1e-6 - 5).metrics == plain


def test_nan_in_a_region_makes_a_result_incomplete_and_unranked(score, tmp_path):
    def with_gap(columns):
        def make(number):
            scores = noisy(number)
            scores[20:22, columns] = np.nan if number == 2 else 0
            return scores

        return make

    assert score(with_gap(slice(0, 3)), name="glass").incomplete is None
    assert score(with_gap(slice(100, 103)), name="tissue").incomplete == "cells of tissue are NaN in s2 (6)."
    board = (tmp_path / "out/leaderboard.md").read_text()
    assert "| 1 | glass |" in board
    assert "| - | tissue |" in board


def test_a_mask_skips_the_rule_and_has_no_rank(score, own_cohort, tmp_path):
    metrics = score(maps=own_cohort / "masks").metrics
    assert (metrics.f1.value, metrics.sensitivity["artifact"].value, metrics.auroc.value) == (1, 1, None)
    assert "| - | tool |" in (tmp_path / "out/leaderboard.md").read_text()


def test_missing_and_unreadable_maps_are_all_named(score, tmp_path):
    broken = [
        np.zeros((9, 9, 3)),
        np.zeros((99, 99)),
        np.full((192, 256), np.inf),
        np.array([{}]),
        np.ones((3, 4), bool),
    ]
    with pytest.raises(cleanslide.BadInput) as raised:
        score(lambda number: [*broken, noisy(5)][number])
    causes = ["shape (9, 9, 3)", "aspect ratio", "infinite", "not a whole .npy", "is a mask"]
    assert all(cause in problem for cause, problem in zip(causes, raised.value.problems, strict=True))
    for number in (0, 4):
        (tmp_path / f"maps/s{number}.npy").unlink()
    with pytest.raises(cleanslide.BadInput, match=r"(?s)no s0\.npy.*no s4\.npy"):
        score()


def test_a_name_stays_text(score, tmp_path):
    score(noisy, name="../<b>a|b*")
    assert [file.parent.name for file in (tmp_path / "out").rglob("*.json")] == ["results"]
    assert r"| ../\<b\>a\|b\* |" in (tmp_path / "out/leaderboard.md").read_text()


def test_an_inverted_mask_is_pointed_out(score, own_cohort):
    for file in (own_cohort / "masks").iterdir():
        Image.fromarray(~np.asarray(Image.open(file))).save(file)
    assert "invert it" in score(maps=own_cohort / "masks").notes[0]


def test_grandqcs_and_histoqcs_folders_are_read_as_they_are(cohort, warm, tmp_path):
    def score(folder, name):
        return cleanslide.score(dataset=cohort, maps=folder, name=name, out=tmp_path / "out", overlays=False).results[0]

    for number in range(6):
        marked = np.asarray(Image.open(cohort / f"masks/s{number}.png"))[::4, ::4]
        classes = np.where(marked, 2 + number % 5, 1).astype(np.uint8)
        classes[-20:], classes[:, :60] = 0, 7
        for path, array in {
            f"plain/s{number}.png": marked,
            f"grandqc/mask_qc/s{number}.png_mask.png": classes,
            f"grandqc/tis_det_mask/s{number}.png_MASK.png": marked,
            f"histoqc/s{number}.png/s{number}.png_mask_use.png": ~marked,
            f"histoqc/s{number}.png/s{number}.png_blurry.png": marked,
        }.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(tmp_path / path)
    plain = score(tmp_path / "plain", "plain")
    assert plain.metrics.f1.value == 1
    for folder, tool in (("grandqc", "GrandQC"), ("grandqc/mask_qc", "GrandQC"), ("histoqc", "HistoQC")):
        result = score(tmp_path / folder, tool)
        untyped = [slide.model_copy(update={"confusion": None}) for slide in result.slides]
        assert (untyped, result.notes[0].startswith(f"Read as {tool}'s")) == (plain.slides, True)
    (tmp_path / "histoqc/s2.png/s2.png_mask_use.png").unlink()
    with pytest.raises(cleanslide.BadInput, match=r"has no s2\.png_mask_use\.png from HistoQC"):
        score(tmp_path / "histoqc", "HistoQC")
