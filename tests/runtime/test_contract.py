"""What a detector is shown, and what it is not."""

import json

import numpy as np
import pytest

import cleanslide
from makers import DARKNESS, FOLD_OF, numbers, write_detector

SPY = """
def slides_in(pixels):
    return np.flatnonzero(np.bincount((pixels[..., 2] & 7).ravel())).tolist()

class Detector:
    def __init__(self, log):
        self.log, self.fitted_on = log, None
        self.note(start=sorted(os.listdir()), argv=sys.argv, environment=sorted(os.environ.values()))

    def note(self, **what):
        with open(self.log, "a") as file:
            file.write(json.dumps({"pid": os.getpid(), **what}) + "\\n")
        Path("left-behind").touch()

    def encode_marks(self, tiles):
        self.note(encoded=[hash(tile.tobytes()) for tile in tiles])
        return np.array([[*slides_in(tile), (tile[..., 0] & 1).sum(), tile[..., 0].mean()] for tile in tiles])

    def fit(self, pool, seed):
        if isinstance(pool[0], dict):
            marks = np.concatenate([pool[:]["marks"].reshape(-1, 3), pool.tiles("marks")[:]])
            order, inked = [int(patch["marks"][0, 0, 0]) for patch in pool], marks[:, 1].sum()
            self.fitted_on = sorted(set(marks[:, 0].astype(int).tolist()))
        else:
            order, inked = [slides_in(patch)[0] for patch in pool], (pool[:][..., 0] & 1).sum()
            self.fitted_on = slides_in(np.asarray(pool))
        tiles = np.asarray(pool.tiles(512))
        self.note(
            fit=self.fitted_on, by_tiles=slides_in(tiles), order=order, inked=int(inked + (tiles[..., 0] & 1).sum()),
            tiles=len(tiles), distinct=len({tile.tobytes() for tile in tiles}), weights=pool.weights.tolist(),
        )

    def score(self, windows, seeds):
        if isinstance(windows, dict):
            slides, scores = windows["marks"][:, 0, 0, 0].astype(int).tolist(), -windows["marks"][..., 2]
        else:
            slides, scores = [slides_in(window)[0] for window in windows], -1.0 * windows[:, ::8, ::8, 0]
        self.note(scored=slides, fitted_on=self.fitted_on, seeds=seeds.tolist())
        return scores
"""
SAVING = """
    def save(self, folder):
        (folder / "state").write_text(json.dumps(self.fitted_on))

    def load(self, folder):
        self.fitted_on = json.loads((folder / "state").read_text())
"""
ENCODER = "encoders.marks.tile = 256"


@pytest.fixture
def spy(run, tmp_path):
    def spy(code=SPY, manifest="", name="spy", **arguments):
        log = tmp_path / "log.jsonl"
        log.write_text("")
        run(write_detector(tmp_path / name, code, manifest), params={"log": log}, **arguments)
        events = [json.loads(line) for line in log.read_text().splitlines()]
        return lambda kind: [event for event in events if kind in event]

    return spy


@pytest.mark.parametrize(("code", "manifest"), [(SPY, ""), (SPY + SAVING, ENCODER)], ids=["pixels", "encoded"])
def test_no_held_out_or_annotated_pixel_reaches_fit(spy, code, manifest):
    events = spy(code, manifest, pools=["saturation", "entropy"])
    assert len(events("fit")) == 6
    for fit in events("fit"):
        assert fit["inked"] == 0
        assert fit["by_tiles"] == fit["fit"]
        assert fit["tiles"] == fit["distinct"] < 4 * len(fit["order"])
        assert fit["order"] != sorted(fit["order"], key=fit["order"].index)
    assert {slide for batch in events("scored") for slide in batch["scored"]} == set(range(6))
    for batch in events("scored"):
        (fold,) = {FOLD_OF[slide] for slide in batch["scored"]}
        assert batch["fitted_on"] == [slide for slide in range(6) if FOLD_OF[slide] != fold]


def test_each_task_has_a_fresh_process_an_empty_scratch_and_no_names(spy, cohort):
    events = spy(SPY + SAVING, ENCODER)
    encoding, fitting, scoring = ({event["pid"] for event in events(kind)} for kind in ("encoded", "fit", "scored"))
    assert len(encoding | fitting | scoring) == len(encoding) + 3 + 3
    assert all(event["start"] == [] for event in events("start"))
    assert str(cohort) not in json.dumps(events("start"))


def test_no_tile_is_encoded_twice_for_another_fold_pool_or_seed(spy):
    def encoded(**arguments):
        return [tile for batch in spy(SPY + SAVING, manifest, **arguments)("encoded") for tile in batch["encoded"]]

    manifest = ENCODER + '\nencoders.marks.for = "fit"'
    first, second = encoded(pools=["saturation"]), encoded(pools=["saturation", "entropy"])
    assert len(first) == 3 * 8 * 4 + 3 * 6 * 4
    assert second
    assert len({*first, *second}) == len(first) + len(second)
    assert encoded(pools=["entropy"], seeds=[1]) == []


def test_window_seeds_are_the_same_for_every_detector_and_batching(spy):
    def seeds(**arguments):
        batches = spy(**arguments)("scored")
        return sorted(pair for batch in batches for pair in zip(batch["scored"], batch["seeds"], strict=True))

    first = seeds(batch_size=1)
    assert len({seed for _, seed in first}) == len(first) >= 18
    assert seeds(manifest=ENCODER, name="other", batch_size=3, pools=["saturation"]) == first
    assert set(seeds(seeds=[7])).isdisjoint(first)


def test_a_balanced_pools_weights_follow_its_patches(spy, cohort, tmp_path):
    (tmp_path / "study.toml").write_text(f'dataset = "{cohort}"\npools.even = {{ tissue = "saturation", balance = 0 }}')
    for fit in spy(study=tmp_path / "study.toml", dataset=None, pools=["even"])("fit"):
        assert fit["weights"] == pytest.approx([2.5 / fit["order"].count(slide) for slide in fit["order"]])


def test_a_detector_without_fit_runs_once_for_all_pools(spy):
    events = spy(SPY.replace("def fit(", "def unused("), pools=["saturation", "entropy"])
    seeds = [seed for batch in events("scored") for seed in batch["seeds"]]
    assert len(seeds) == len(set(seeds)) >= 18


def test_scores_land_on_the_cells_that_they_were_given_for(run, tmp_path):
    code = DARKNESS.replace("-windows[:, 4::8, 4::8, 0].astype(np.float32)", "windows[:, 4::8, 4::8, 0] & 1")
    metrics = run(write_detector(tmp_path / "oracle", code, 'output = "mask"')).results[0].metrics
    assert (metrics.f1.value, metrics.clean_fp["entropy"].value, metrics.auroc.value) == (1, 0, None)


def test_results_do_not_depend_on_batch_size_worker_count_or_cache_state(run, tmp_path):
    run("texture", pools=["saturation"], batch_size=3, workers=1)
    partly_cached = run("texture", pools=["entropy"], batch_size=1, workers=1).results[0]
    from_nothing = run("texture", pools=["entropy"], batch_size=7, workers=3, cache=tmp_path / "empty").results[0]
    assert numbers(partly_cached) == numbers(from_nothing)
    assert run("texture", pools=["entropy"]).results[0] == partly_cached
    assert partly_cached.metrics.auroc.value > 0.95


def test_threads_and_forked_loaders_can_read_the_pool(run, tmp_path):
    code = """
    def fit(self, pool, seed):
        import concurrent.futures, multiprocessing
        global total
        def total(index):
            return int(pool[index].sum())
        plain = [int(patch.sum()) for patch in pool]
        with multiprocessing.get_context("fork").Pool(3) as forks:
            assert forks.map(total, range(len(pool)), 1) == plain
        with concurrent.futures.ThreadPoolExecutor(3) as threads:
            assert list(threads.map(total, range(len(pool)))) == plain
        assert [int(patch.sum()) for patch in pool[np.array([-1, 2])]] == [plain[-1], plain[2]]
        assert pool[:0].shape == (0, 1024, 1024, 3)
    """
    assert run(write_detector(tmp_path / "loader", DARKNESS + code)).results


def test_presets_and_overrides_reach_the_constructor(run, tmp_path):
    code = (
        DARKNESS
        + "    def __init__(self, a, b, c, table):\n        assert (a, b, c, table.read_text()) == (1, 20, 300, 'p')"
    )
    manifest = """
    params = { a = 1, b = 2, c = 3 }
    weights.table.file = "default.txt"
    presets.big = { b = 20, c = 30, weights.table.file = "preset.txt" }
    """
    folder = write_detector(tmp_path / "preset", code, manifest)
    (folder / "preset.txt").write_text("p")
    detector = run(f"{folder}:big", params={"c": 300}).results[0].detector
    assert (detector.label, detector.params) == ("preset:big", {"a": 1, "b": 20, "c": 300})


def test_a_parameter_that_the_detector_does_not_take_is_bad_input(run):
    with pytest.raises(cleanslide.BadInput, match="rigde"):
        run("texture", params={"ridge": 0.1, "rigde": 0.1})


def test_an_inverted_detector_is_pointed_out(run, tmp_path):
    result = run(write_detector(tmp_path / "light", DARKNESS.replace("-windows", "windows"))).results[0]
    assert np.isclose(result.metrics.auroc.value, 0, atol=0.01)
    assert "If the scores are inverted" in result.notes[-1]
