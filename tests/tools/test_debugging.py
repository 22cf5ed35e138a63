import cProfile
import json
import os
import pstats
import sys

import numpy as np
import openslide
import pytest

import cleanslide
from cleanslide.artifact.maps.supplied import find_maps
from cleanslide.errors import BadInput, Problems
from cleanslide.results.study import read_study, study_in
from deep_zoom import deep_zoom_files, write_zip
from makers import DARKNESS, cli, pixels_of, tissue_pixels, write_detector

TALKER = """
class Detector:
    def fit(self, pool, seed):
        for number in range(5000):
            print("step", number)
        self.level = float(pool[0].mean())
        breakpoint()

    def score(self, windows, seeds):
        return self.level - windows[:, 4::8, 4::8, 0]
"""


def test_a_good_runs_prints_are_kept_whole_and_a_breakpoint_is_passed(run, tmp_path):
    logs = sorted(run(write_detector(tmp_path / "talker", TALKER)).written["logs"].iterdir())
    assert [log.name.startswith("talker-scoring-") for log in logs] == [True] * 3
    lines = logs[0].read_text().splitlines()
    assert lines[:5000] == [f"step {number}" for number in range(5000)]
    assert "breakpoint in detector.py, line 10. To stop there, use `cleanslide debug`" in lines[5000]
    assert "logs" not in run(write_detector(tmp_path / "quiet", DARKNESS)).written


def test_a_failure_names_its_whole_log_which_pruning_removes(run, tmp_path):
    with pytest.raises(cleanslide.RunFailed) as failed:
        run(write_detector(tmp_path / "talker", TALKER.replace("breakpoint()", "1 / 0")))
    log = str(failed.value).split("The whole log: ")[1].splitlines()[0]
    with open(log) as file:  # noqa: PTH123
        assert file.readline() == "step 0\n"
    cleanslide.cache_usage(prune=True, older_than=0)
    assert not os.path.exists(log)  # noqa: PTH110


def test_debug_stops_at_a_breakpoint_in_the_users_own_file(cohort, warm, tmp_path):
    detector = write_detector(tmp_path / "talker", TALKER)
    done = cli(
        "debug", "--dataset", cohort, "--detector", detector, "--fold", "b", input="p len(pool) > 0\nc\n", cwd=tmp_path
    )
    assert f"> {detector / 'detector.py'}(" in done.stdout
    assert "(Pdb) True" in done.stdout
    assert "talker-entropy on fold B. No result was written.\n  AUROC: 1.000" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "talker"]
    assert not (warm / "models").exists()


def test_debug_gives_a_runs_maps_and_a_profiler_sees_the_detector(run, cohort):
    with cProfile.Profile() as profile:
        trial = cleanslide.debug(dataset=cohort, detector="texture", fold="C")
    assert {"encode_blocks", "fit", "score"} <= {
        name for file, _, name in pstats.Stats(profile).stats if "texture" in file
    }
    expected = run("texture").maps()
    assert [*trial.maps] == ["s4", "s5"]
    np.testing.assert_allclose(trial.maps["s5"], expected["s5"], rtol=1e-5)


def test_debug_raises_the_detectors_own_error_and_reads_an_edit(cohort, warm, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "detector", json)  # As if a notebook had imported another.
    detector, path = write_detector(tmp_path / "mine", DARKNESS.replace("return", "1 / 0; return")), [*sys.path]
    with pytest.raises(ZeroDivisionError):
        cleanslide.debug(dataset=cohort, detector=detector)
    write_detector(detector, DARKNESS)
    assert cleanslide.debug(dataset=cohort, detector=detector).metrics["auroc"] > 0.9
    assert (sys.path, sys.modules["detector"]) == (path, json)
    with pytest.raises(BadInput, match="The folds are A, B, C"):
        cleanslide.debug(dataset=cohort, detector=detector, fold="F1")


def test_a_notebook_gets_the_windows_pool_and_truth_that_a_run_uses(run, cohort, tmp_path):
    data, report = cleanslide.load_dataset(cohort), run(write_detector(tmp_path / "dark", DARKNESS))
    assert (data.classes, data.folds["s3"]) == (["artifact"], "B")
    for window in data.windows("s1"):
        assert np.array_equal(-window.pixels()[4::8, 4::8, 0].astype(float), report.maps()["s1"][window.cells])
        assert np.array_equal(window.mask(), window.pixels()[4::8, 4::8, 0] & 1)
    ranked = np.bincount(data.truth("s1")[data.ranked("s1")]).tolist()
    assert ranked == [*report.results[0].slides[1].ranked.values()]
    assert len(data.pool("A")) == run("texture").results[0].pool.folds["A"].patches
    assert {patch.slide for patch in data.pool("A")} == {"s2", "s3", "s4", "s5"}
    assert cleanslide.load_dataset(cohort, mpp=4, context_um=64).windows("s0")[0].pixels().shape == (288, 288, 3)
    with pytest.raises(BadInput, match="The slides are s0, s1"):
        data.truth("s9")


def test_exported_slides_are_the_first_step_to_scoring_another_tools_maps(tmp_path, cache):
    assert cli("export", "smoke", "--out", tmp_path / "slides").returncode == 0
    (maps := tmp_path / "maps").mkdir()
    for file in tmp_path.glob("slides/slides/*.tiff"):
        with openslide.OpenSlide(file) as slide:
            np.save(maps / f"{file.stem}.npy", -np.asarray(slide.get_thumbnail((384, 384)).convert("L"), float))
    built_in, copy = (
        cleanslide.score(
            dataset=dataset, maps=maps, name="dark", out=tmp_path / out, overlays=False, workers=1
        ).results[0]
        for dataset, out in (("smoke", "a"), (tmp_path / "slides", "b"))
    )
    assert built_in.metrics.auroc_by_class["pen"].value > 0.8
    assert [(each.fold, each.curve) for each in copy.slides] == [(each.fold, each.curve) for each in built_in.slides]
    assert copy.dataset.label == "smoke-export (synthetic)"
    with pytest.raises(BadInput, match="is there already"):
        cleanslide.export("smoke", out=tmp_path / "slides")


def test_zipped_tiles_are_exported_as_a_tiff_with_the_same_pixels(tmp_path, cache):
    zipped = write_zip(tmp_path / "data/a.zip", deep_zoom_files(tissue_pixels(0, 1100, 700)))
    (tmp_path / "data/slides.csv").write_text("slide,annotation,mpp\na.zip,clean,0.75")
    with openslide.OpenSlide(cleanslide.export(tmp_path / "data", out=tmp_path / "out") / "slides/a.tiff") as slide:
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.75)
        read = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    (masks := tmp_path / "mask_qc").mkdir()
    (masks / "a.tiff_mask.png").touch()
    assert find_maps(tmp_path, {zipped: "a"}, Problems())[0] == {"a": masks / "a.tiff_mask.png"}
    assert np.array_equal(read[:, :700], pixels_of(zipped, cache, mpp=1).as_scanned((0, 0), 700))


SWEPT = """
class Detector:
    def __init__(self, channel, sign=-1, layers=()):
        self.channel, self.sign = channel, sign

    def score(self, windows, seeds):
        return self.sign * windows[:, 4::8, 4::8, self.channel].astype(np.float32)
"""


@pytest.fixture
def swept(tmp_path):
    return write_detector(tmp_path / "mine", SWEPT, "params = { channel = 0, layers = [1, 2] }")


def test_a_repeated_key_is_a_sweep_and_compare_takes_unquoted_patterns(swept, cohort, warm, run, tmp_path):
    settings = "--set", "channel=0", "--set", "channel=2", "--set", "channel=0"
    arguments = "--dataset", cohort, "--detector", swept, "--out", tmp_path / "out", "--no-overlays", "--workers", 1
    assert cli("run", *arguments, *settings, "--seed", 1, "--seed", 2).returncode == 0
    files = sorted(tmp_path.glob("out/results/*"))
    assert [file.name for file in files] == [f"mine-channel-{c}-entropy.seed{s}.json" for c in (0, 2) for s in (1, 2)]
    (alone,) = run(swept, params={"channel": 2}, seeds=[1], out=tmp_path / "alone").results
    assert cleanslide.read_result(files[2]).slides == alone.slides
    stale = files[0].with_name(files[0].name + ".abcdef.stale")
    verdict = json.loads(cli("compare", *files[2:], files[0], stale, files[1], "--json").stdout)
    assert (verdict["baseline"]["arm"], verdict["candidate"]["seeds"]) == ("mine-channel-2-entropy", [1, 2])
    assert "Give two arms" in cli("compare", *files, alone.arm + ".seed1.json").stderr
    assert "only `run` makes a sweep" in cli("validate", swept, *settings).stderr


@pytest.mark.parametrize(
    ("arm", "names"),
    [
        ("params.channel = [0, 1]", ["a-channel-0", "a-channel-1"]),
        ("params = { channel = [0], sign = [1, -0.5] }", ["a-sign-1", "a-sign--0.5"]),
        ("params.layers = [3, 4]", ["a"]),
        ("params.other = [[3, 4]]", ["a"]),
        ("params.channel = [0, 1]\n[[comparisons]]\nbaseline = 'a'\ncandidate = 'a'", ["a"]),
    ],
)
def test_a_list_in_a_study_makes_an_arm_for_each_value(swept, tmp_path, arm, names):
    (tmp_path / "study.toml").write_text(f"dataset = 'x'\n[arms.a]\ndetector = 'mine'\npool = 'robust'\n{arm}")
    assert [*read_study(tmp_path).arms] == names


def test_a_list_has_one_meaning_whether_its_arm_is_compared_or_its_study_is_a_runs_copy(swept, cohort, warm, tmp_path):
    arms = "arms.a = { detector = 'mine', pool = 'robust', params.layers = [3, 4] }\n"
    arms += "arms.b = { detector = 'mine', pool = 'robust', params.layers = [[5, 6]] }\n"
    arms += "comparisons = [{ baseline = 'b', candidate = 'b' }]"
    (tmp_path / "study.toml").write_text(f"dataset = {json.dumps(str(cohort))}\n{arms}")
    cleanslide.run(tmp_path / "study.toml", out=tmp_path / "out", workers=1, overlays=False)
    for study in (read_study(tmp_path), study_in(tmp_path / "out")):
        assert {name: arm.params["layers"] for name, arm in study.arms.items()} == {"a": [3, 4], "b": [5, 6]}


def test_a_study_sweeps_pools_and_lists_of_lists(swept, cohort, warm, tmp_path):
    arm = "detector = 'mine'\npool = ['robust', 'entropy']\nparams.layers = [[1], [1, 2]]"
    (tmp_path / "study.toml").write_text(f"dataset = {json.dumps(str(cohort))}\n[arms.a]\n{arm}")
    report = cleanslide.run(tmp_path / "study.toml", out=tmp_path / "out", workers=1, overlays=False)
    assert [(each.pool.name, each.detector.params["layers"]) for each in report.results] == [
        (pool, layers) for pool in ("robust", "entropy") for layers in ([1], [1, 2])
    ]
    assert len(cleanslide.board(tmp_path / "out", out=tmp_path / "site").standings[0].ranks) == 4
