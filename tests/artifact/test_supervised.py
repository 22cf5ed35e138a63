import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.errors import BadInput
from makers import BLOT, HEIGHT, ROOT, WIDTH, cli, numbers, write_detector

SPY = """
class Detector:
    def fit(self, pool, seed):
        masks = np.asarray(pool.masks)
        inked = np.asarray(pool)[:, MARGIN:][:, :1024, MARGIN:][:, :, :1024][:, 4::8, 4::8, 0] & 1
        seen = {
            "slides": sorted({int(patch[MARGIN + 9, MARGIN + 9, 2] & 7) for patch in pool}),
            "classes": pool.classes,
            "shape": masks.shape,
            "values": np.unique(masks).tolist(),
            "aligned": bool(((masks == 1) == inked).all()),
        }
        print(json.dumps(seen))

    def score(self, windows, seeds):
        return np.zeros((len(seeds), 1, 1))
"""


def printed(report):
    return [json.loads(line) for log in report.written["logs"].glob("*.log") for line in log.read_text().splitlines()]


@pytest.mark.parametrize("margin", [0, 64])
def test_the_pool_has_the_training_folds_masks_and_nothing_of_the_held_out_fold(run, tmp_path, margin):
    detector = write_detector(tmp_path / "spy", f"MARGIN = {margin}" + SPY, f"supervised = true\ncontext_um = {margin}")
    report = run(detector)
    seen = sorted(printed(report), key=lambda fit: fit["slides"])
    assert [fit["slides"] for fit in seen] == [[0, 1, 2, 3], [0, 1, 4, 5], [2, 3, 4, 5]]
    assert {(*fit["classes"], *fit["shape"][1:], *fit["values"], fit["aligned"]) for fit in seen} == {
        ("artifact", 128, 128, 0, 1, True)
    }
    (result,) = report.results
    assert result.pool.folds["A"].patches == seen[0]["shape"][0]
    assert result.pool.folds["A"].annotated > 0
    assert "supervised" in report.standings[0].entries[0].status


def test_a_one_class_detector_cannot_get_masks(run, tmp_path):
    code = "class Detector:\n def fit(self, pool, seed): {}\n def score(self, w, s): pass"
    for number, (asked, told) in enumerate(
        [("pool.masks", "supervised = true"), ("pool.tiles(':masks')", "takes one of")]
    ):
        with pytest.raises(cleanslide.RunFailed, match=told):
            run(write_detector(tmp_path / f"peek{number}", code.format(asked)))


def test_a_fit_is_made_again_only_if_its_own_labels_change(run, own_cohort, tmp_path):
    detector = write_detector(
        tmp_path / "spy",
        "MARGIN = 0" + SPY + "    def save(self, folder): pass\n    def load(self, folder): pass",
        "supervised = true",
    )
    run(detector, dataset=own_cohort)
    mask = np.array(Image.open(own_cohort / "masks/s1.png"))
    mask[BLOT][8:16, 8:16] = False  # The same patches are picked as before.
    Image.fromarray(mask).save(own_cohort / "masks/s1.png")
    again = printed(run(detector, dataset=own_cohort))
    assert sorted(fit["slides"] for fit in again) == [[0, 1, 2, 3], [0, 1, 4, 5]]


MEMORY = """
class Detector:
    def fit(self, pool, seed):
        self.known = {patch.tobytes(): mask == 1 for patch, mask in zip(pool, pool.masks)}

    def score(self, windows, seeds):
        noise = [np.random.default_rng(seed).random((128, 128)) for seed in seeds]
        return np.stack([self.known.get(window.tobytes(), guess) * 1.0 for window, guess in zip(windows, noise)])
"""


def test_a_detector_that_memorises_its_pool_scores_at_chance(run, cohort, tmp_path):
    (result,) = run(write_detector(tmp_path / "memory", MEMORY, "supervised = true")).results
    assert result.metrics.auroc.value == pytest.approx(0.5, abs=0.02)
    # It would have been perfect, had the held-out slides been in its pool.
    data = cleanslide.load_dataset(cohort)
    pooled = {(patch.slide, patch.x, patch.y) for patch in data.pool("B", supervised=True)}
    assert {("s1", window.x, window.y) for window in data.windows("s1") if window.mask().any()} <= pooled


def test_a_one_class_pool_drops_patches_whose_margin_touches_a_mark_and_windows_stay(run, tmp_path):
    code = """
    class Detector:
        def fit(self, pool, seed):
            print(json.dumps([bool((patch[..., 0][patch[..., 1] < 255] & 1).any()) for patch in pool]))

        def score(self, windows, seeds):
            return np.zeros((len(seeds), 1, 1))
    """
    plain, wide = (run(write_detector(tmp_path / f"m{um}", code, f"context_um = {um}")) for um in (0, 72))
    assert not any(inked for fit in printed(wide) for inked in fit)
    assert 0 < wide.results[0].pool.whole.patches < plain.results[0].pool.whole.patches
    assert wide.results[0].truth() == plain.results[0].truth()


@pytest.fixture
def two_types(own_cohort):
    """The upper half of each blot is a fold, and the lower half is pen."""
    mask = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    mask[BLOT], mask[BLOT][:160] = (255, 165, 0), (0, 255, 0)
    for number in (1, 3, 5):
        Image.fromarray(mask).save(own_cohort / f"masks/s{number}.png")
    return own_cohort


@pytest.fixture
def typed_maps(tmp_path):
    """Of each type's 800 cells a slide: fold is all found, and 200 of pen are called fold, and 200 are missed."""
    (folder := tmp_path / "maps").mkdir()
    for number in range(6):
        maps = np.random.default_rng(number).random((2, HEIGHT // 8, WIDTH // 8)) * 0.1
        maps[1, 100:105, 100:110] = 0.6  # 50 clean cells are called pen.
        if number % 2:
            maps[0, 20:45, 200:240], maps[1, 45:55, 200:240] = 0.9, 0.9
        np.save(folder / f"s{number}.npy", maps)
    return folder


@pytest.fixture
def score(two_types, warm, tmp_path):
    def score(maps, name="tool", **arguments):
        defaults = {"dataset": two_types, "out": tmp_path / "out", "workers": 1, "overlays": False}
        return cleanslide.score(maps=maps, name=name, **(defaults | arguments))

    return score


def typed_figures(result):
    names = ("typed_dice.fold", "typed_iou.fold", "typed_dice.pen", "typed_iou.pen", "sensitivity_at_threshold.pen")
    return [result.metrics.by_name()[name].value for name in (*names, "dice_at_threshold")]


AT_HALF = [1600 / 1800, 800 / 1000, 800 / 1300, 400 / 900, 600 / 800, 2800 / 3100]


def test_maps_by_type_give_dice_iou_and_a_confusion_table_at_the_declared_threshold(score, typed_maps):
    report = score(typed_maps, classes="Fold, pen", threshold=0.5, overlays=True)
    (result,) = report.results
    assert typed_figures(result) == pytest.approx(AT_HALF)
    assert result.slides[1].confusion["pen"] == {"fold": 200, "pen": 400}
    assert "| pen | 0.250 | 0.500 | 0.250 |" in (report.out / "leaderboard.md").read_text()
    assert report.standings[0].ranks
    assert "<svg viewBox" in next(report.out.glob("entries/*.html")).read_text()


def test_without_a_threshold_types_are_judged_at_the_best_dice(score, typed_maps):
    (result,) = score(typed_maps, classes=["fold", "pen"]).results
    assert result.metrics.typed_dice["pen"].value == pytest.approx(800 / 1200)
    assert result.metrics.dice_at_threshold.value is None


def test_a_label_image_and_grandqcs_folder_keep_their_types(score, typed_maps, tmp_path):
    (labels := tmp_path / "labels").mkdir()
    (grandqc := tmp_path / "grandqc/mask_qc").mkdir(parents=True)
    for file in typed_maps.iterdir():
        maps = np.load(file)
        image = np.where(maps.max(axis=0) > 0.5, 1 + maps.argmax(axis=0), 0).astype(np.uint8)
        Image.fromarray(image).save(labels / f"{file.stem}.png")
        Image.fromarray(np.uint8([1, 2, 4])[image]).save(grandqc / f"{file.stem}.png_mask.png")
    assert typed_figures(score(labels, classes="fold,pen").results[0]) == pytest.approx(AT_HALF)
    (result,) = score(grandqc.parent, "grandqc").results
    assert typed_figures(result) == pytest.approx(AT_HALF)
    assert result.detector.classes == ["fold", "debris", "pen", "bubble", "focus"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "give --classes"),
        ({"classes": "fold,pen,focus"}, r"shape \(3, rows, columns\)"),
        ({"classes": "fold,fold"}, "named twice"),
        ({"classes": "fold,pen", "threshold": float("nan")}, "threshold"),
        ({"classes": "fold,pen", "cross_validated": "yes"}, "--cross-validated"),
    ],
)
def test_maps_that_do_not_fit_their_classes_are_refused(score, typed_maps, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        score(typed_maps, **arguments)


def test_a_specialist_is_ranked_in_its_type_and_not_overall(score, typed_maps, tmp_path):
    (pens := tmp_path / "pens").mkdir()
    for number in range(6):
        found = np.zeros((1, HEIGHT // 8, WIDTH // 8))
        found[0, 40:60, 200:240] = 1
        np.save(pens / f"s{number}.npy", found)
    (general,) = score(typed_maps, "general", classes="fold,pen").results
    report = score(pens, "pens", classes="pen")
    (standings,) = report.standings
    assert [entry.name for entry in standings.ranks] == ["general"]
    assert "specialist" in standings.entries[1].status
    assert report.results[0].metrics.sensitivity_at_5pct_fp["fold"].value is not None
    table = (report.out / "leaderboard.md").read_text().split("## Rank by type")[1]
    assert "| general | 1 | 2 |\n| pens | - | 1 |" in table
    assert report.results[0].metrics.typed_iou["pen"].value == pytest.approx(0.5)  # The clean slides have it too.
    assert "Not ranked" in str(cleanslide.compare(general, report.results[0]))


def test_cross_validation_done_outside_is_not_development_tier(score, typed_maps):
    marks = {}
    for name, declared in (("all", None), ("folds", "supervised"), ("normal", "one-class")):
        report = score(typed_maps, name, classes="fold,pen", training_data=["six"], cross_validated=declared)
        marks = {entry.name: [entry.status[0], *entry.status[3:]] for entry in report.standings[0].entries}
    assert marks == {
        "all": ["pretrained", "development tier"],
        "folds": ["supervised", "cross-validated outside"],
        "normal": ["one-class", "cross-validated outside"],
    }


def test_a_detector_that_trained_on_the_injector_has_no_rank_on_its_artifacts(run, tmp_path):
    detector = shutil.copytree(ROOT / "examples/overview", tmp_path / "knows")
    with (detector / "detector.toml").open("a") as manifest:
        manifest.write('training_data = ["the cleanslide injector"]')
    assert run(detector).standings[0].ranks
    (standings,) = run(detector, dataset="smoke", out=tmp_path / "smoke").standings
    assert (standings.ranks, standings.entries[0].status[-1]) == ({}, "knows the injector")


def test_a_runs_maps_by_type_can_be_scored_again(run, score, two_types, tmp_path):
    report = run(ROOT / "examples/supervised", dataset=two_types, maps=True)
    assert report.maps()["s1"].shape == (2, HEIGHT // 8, WIDTH // 8)
    (again,) = score(report.out / "maps/supervised-entropy.seed42", classes="fold,pen", threshold=0).results
    assert again.slides == report.results[0].slides
    assert again.metrics.dice_at_threshold.value > 0.9


def test_fit_keeps_a_declared_threshold_unless_it_is_given_a_rate(two_types, warm, tmp_path):
    models = [
        cleanslide.fit(
            dataset=two_types, detector=ROOT / "examples/supervised", out=tmp_path / str(fp), fp=fp, workers=1
        )
        for fp in (None, 0.05)
    ]
    assert models[0].record.rule.threshold == pytest.approx(0)
    assert models[1].record.expected.fp.value == pytest.approx(0.05, abs=0.01)
    assert cleanslide.apply(models[0].folder, two_types, out=tmp_path / "qc", workers=1)
    assert np.asarray(Image.open(tmp_path / "qc/masks/s1.png"))[20:60, 200:240].mean() > 0.9 * 255


def test_new_writes_a_supervised_detector_that_works(run, tmp_path):
    assert cli("new", tmp_path / "mine", "--supervised").returncode == 0
    assert cleanslide.validate(tmp_path / "mine")
    (result,) = run(tmp_path / "mine").results
    assert result.detector.supervised
    assert result.metrics.auroc.value > 0.95
    assert numbers(run(tmp_path / "mine", batch_size=1, cache=tmp_path / "other").results[0]) == numbers(result)
