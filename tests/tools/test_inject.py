import json
import shutil

import numpy as np
import openslide
import pytest
from PIL import Image

import cleanslide
from cleanslide.cache.store import Cache
from cleanslide.data.injector import KINDS
from cleanslide.errors import BadInput
from makers import BLOT, HEIGHT, WIDTH, cli, dataset_at, numbers, tissue_pixels, write_detector

IGNORED = 6


def level_0(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")).astype(int)


@pytest.fixture(scope="module")
def injected(cohort, surveyed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("injected")
    before = {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in cohort.rglob("*")}
    cleanslide.inject(cohort, out=folder / "set", cache=shutil.copytree(surveyed, folder / "cache"), workers=1)
    assert {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in cohort.rglob("*")} == before
    return folder / "set"


def by_cell(values):
    return values.reshape(HEIGHT // 8, 8, WIDTH // 8, 8, -1).mean(axis=(1, 3, 4))


def test_truth_is_exact_and_each_kind_grows_with_the_strength(injected, cohort):
    assert sorted(file.name[:2] for file in injected.glob("slides/*")) == [f"s{n}" for n in range(6) for _ in range(4)]
    control = level_0(injected / "slides/s0-control.tiff")
    assert np.abs(control - Image.open(cohort / "s0.png")).mean() < 5
    labels, changes = np.asarray(Image.open(injected / "masks/s0-strength-1.png")), []
    for strength in ("0.25", "0.5", "1"):
        change = by_cell(np.abs(level_0(injected / f"slides/s0-strength-{strength}.tiff") - control))
        assert np.array_equal(Image.open(injected / f"masks/s0-strength-{strength}.png"), labels)
        assert not change[labels == 0].any()
        assert (change[(labels > 0) & (labels != IGNORED)] > 0).mean() > 0.9
        changes.append([change[labels == label].mean() for label in range(1, 6)])
    assert (np.diff(changes, axis=0) > 0).all()


def test_a_slides_own_marks_are_ignored_in_its_control_and_copies(injected, cache):
    slides = {slide.name: slide for slide in dataset_at(injected, cache).slides}
    blot = tuple(slice(span.start // 8, span.stop // 8) for span in BLOT)
    for name in ("s1-control", "s1-strength-1"):
        assert not slides[name].truth.reviewed()[blot].any()
    assert slides["s1-control"].truth.clean
    assert slides["s0-control"].truth.reviewed().all()
    assert [slides[f"s{n}-strength-1"].fold for n in range(6)] == [*"AABBCC"]


def test_results_say_injected_and_a_slides_copies_share_a_fold(injected, run, tmp_path):
    report = run("texture", dataset=injected / "strength-1")
    (result,) = report.results
    assert result.dataset.label == "six-injected-1 (injected)"
    assert "**injected**" in (report.out / "leaderboard.md").read_text()
    assert len({(slide.case, slide.fold) for slide in result.slides}) == 6
    assert (sum(slide.clean for slide in result.slides), set(result.metrics.auroc_by_class)) == (6, set(KINDS))
    assert result.metrics.auroc_by_class["pen"].value > 0.9
    assert not [note for note in result.notes if "count as clean" in note]
    assert result.pool.whole.patches == run("texture", out=tmp_path / "source").results[0].pool.whole.patches

    (tmp_path / "slides.csv").write_text(
        (injected / "slides.csv")
        .read_text()
        .replace("slides/", f"{injected}/slides/")
        .replace("masks/", f"{injected}/masks/")
        .replace("strengths/", f"{injected}/strengths/")
    )
    assert dataset_at(tmp_path, Cache.open()).origin == "injected"


def test_the_seed_decides_and_nothing_is_written_over(injected, own_cohort, warm, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,mpp\ns0.png,1")
    assert "--assume-clean" in cli("inject", own_cohort, "--out", tmp_path / "0").stderr
    for seed in (0, 1):
        done = cli(
            "inject", own_cohort, "--out", tmp_path / str(seed), "--seed", seed, "--strength", 1, "--assume-clean"
        )
        assert done.returncode == 0
    masks = [(folder / "masks/s0-strength-1.png").read_bytes() for folder in (injected, tmp_path / "0", tmp_path / "1")]
    assert masks[0] == masks[1] != masks[2]
    with pytest.raises(BadInput, match=r"(?s)--kind.*--strength.*is there already"):
        cleanslide.inject(own_cohort, out=own_cohort, kinds=["dust"], strengths=[0])


@pytest.fixture
def card(own_cohort, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,annotation,fold,mpp\ns0.png,clean,A,1\ns1.png,masks/s1.png,B,1")
    (folder := tmp_path / "card").mkdir()
    (folder / "dataset.toml").write_text(f"[injector]\nsource = {json.dumps(str(own_cohort))}")
    return folder


def test_a_card_makes_on_first_use_what_the_command_writes(card, own_cohort, run, tmp_path):
    forecast = cleanslide.dry_run(dataset=card, detector="texture")
    assert [(stage.tasks, stage.cached) for stage in forecast.stages if stage.stage == "Injecting"] == [(2, 0)]
    (result,) = run("texture", dataset=card).results
    assert (result.dataset.origin, len(result.slides)) == ("injected", 4)
    assert cli("inject", own_cohort, "--out", tmp_path / "set", "--mixed").returncode == 0
    (written,) = run("texture", dataset=tmp_path / "set", out=tmp_path / "again").results
    assert [slide.by_strength and slide.annotated for slide in written.slides] == [
        slide.by_strength and slide.annotated for slide in result.slides
    ]
    assert written.metrics.auroc.value == pytest.approx(result.metrics.auroc.value)

    elsewhere = shutil.copytree(own_cohort, tmp_path / "moved")
    (card / "dataset.toml").write_text('[injector]\nsource = "../moved"')
    assert run("texture", dataset=card).results[0].dataset.digest == result.dataset.digest
    Image.new("L", (WIDTH, HEIGHT)).save(elsewhere / "masks/s1.png")
    assert run("texture", dataset=card, out=tmp_path / "third").results[0].dataset.digest != result.dataset.digest


@pytest.mark.parametrize(
    ("source", "cause"), [(".", "injected too"), ("smoke", "generated"), ("atlas", "fetch atlas`")]
)
def test_a_source_that_cannot_serve_is_named(card, run, source, cause):
    (card / "dataset.toml").write_text(f'[injector]\nsource = "{source}"')
    with pytest.raises(BadInput, match=cause):
        run("texture", dataset=card)


def test_sensitivity_is_counted_for_each_strength(cohort, warm, tmp_path):
    cleanslide.inject(cohort, out=tmp_path / "set", mixed=True, kinds=["pen", "focus"], workers=1)
    (maps := tmp_path / "maps").mkdir()
    for number in range(6):
        strengths = np.asarray(Image.open(tmp_path / f"set/strengths/s{number}-mixed.png"))
        noise = np.random.default_rng(number).random(strengths.shape)
        np.save(maps / f"s{number}-mixed.npy", noise + np.select([strengths == 1000, strengths == 500], [1, 0.5]))
        np.save(maps / f"s{number}-control.npy", noise)
    report = cleanslide.score(dataset=tmp_path / "set", maps=maps, name="graded", out=tmp_path / "out", overlays=False)
    found = {name: each.value for name, each in report.results[0].metrics.sensitivity_by_strength.items()}
    expected = {f"{kind}@{s}": x for kind in ("focus", "pen") for s, x in (("0.25", 0.05), ("0.5", 0.55), ("1", 1))}
    assert found == pytest.approx(expected, abs=0.04)
    assert "pen: 0.25 / 0.5 / 1" in (report.out / "leaderboard.md").read_text()


COUNTING = """
import hashlib

class Detector:
    def encode_means(self, tiles):
        for tile in tiles:
            self.note("tile", tile)
        return tiles.reshape(len(tiles), -1, 3).std(axis=1)

    def score(self, windows, seeds):
        for window, seed in zip(windows["means"], seeds):
            self.note("window", window + seed)
        return windows["means"][..., 0] + seeds[:, None, None] % 3

    def note(self, what, array):
        with open(LOG, "a") as log:
            print(what, hashlib.sha256(array.tobytes()).hexdigest(), file=log)
"""


def test_equal_pixels_are_encoded_and_scored_once_and_give_the_same_numbers(run, cache, tmp_path):
    (source := tmp_path / "source").mkdir()
    pixels = tissue_pixels(0, 6144, 1024)
    pixels[768:] = 243  # A row of equal tiles.
    Image.fromarray(pixels).save(source / "strip.png", compress_level=1)
    (source / "slides.csv").write_text("slide,annotation,mpp\nstrip.png,clean,1")
    cleanslide.inject(source, out=tmp_path / "set", kinds=["debris"], mixed=True, workers=1)
    code = f"LOG = {str(log := tmp_path / 'log')!r}" + COUNTING
    detector = write_detector(tmp_path / "counting", code, "encoders.means.tile = 256")
    (result,) = run(detector, dataset=tmp_path / "set").results
    tiles, windows = ([line for line in log.read_text().splitlines() if kind in line] for kind in ("tile", "window"))

    scored = sum(slide.windows for slide in result.slides)
    assert len(tiles) == len({*tiles}) < 0.6 * 16 * scored
    assert scored / 2 < len(windows) == len({*windows}) < scored

    # The copy's tiles are encoded again if the control's rows, which they share, are removed.
    shards = sorted(cache.root.glob("tiles/*/*/features.raw"), key=lambda file: file.stat().st_size)
    shutil.rmtree(shards[-1].parent)
    for stage in ("maps", "counts"):
        shutil.rmtree(cache.root / stage)
    assert numbers(run(detector, dataset=tmp_path / "set").results[0]) == numbers(result)


def test_a_card_copes_with_a_blank_slide_and_takes_another_tools_maps(tmp_path):
    Image.fromarray(tissue_pixels(0, 1024, 1024)).save(tmp_path / "a.png")
    Image.new("RGB", (1024, 1024), (243, 243, 243)).save(tmp_path / "blank.png")
    (tmp_path / "slides.csv").write_text("slide,annotation,mpp\na.png,clean,1\nblank.png,clean,1")
    (card := tmp_path / "a-injected").mkdir()
    (card / "dataset.toml").write_text('drawn_from = ["a"]\ninjector.source = ".."')
    (masks := tmp_path / "tool/mask_qc").mkdir(parents=True)
    for file in cleanslide.export(card, out=tmp_path / "slides", workers=1).glob("slides/*"):
        Image.new("L", (128, 128), 1).save(masks / f"{file.name}_mask.png")
    declared = {"training_data": ["a-injected"], "cross_validated": "supervised"}
    report = cleanslide.score(dataset=card, maps=masks.parent, name="tool", out=tmp_path / "out", workers=1, **declared)
    assert [slide.clean for slide in report.results[0].slides] == [True, False, True, True]
    assert "development tier" not in report.standings[0].entries[0].status
