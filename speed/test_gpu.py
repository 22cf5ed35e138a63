"""The paper's networks at their true size, with random weights, on a GPU of 40 GB or more."""

import gc
import os
import subprocess
import time

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

import cleanslide
from checkpoints import PIXCELL, TRANSFORMER, pixcell, write_autoencoder, write_embedder, write_transformer
from cleanslide.data.phantom.recipes import sample_window
from cleanslide.runtime.worker.tuner import Tuner
from cohorts import cohort
from makers import ROOT
from stock_models import Autoencoder, PixCell, Uni2h

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
SIDES = ["stock", "float32", "float16", "bfloat16"]
STEPS = int(os.environ.get("CLEANSLIDE_SPEED_STEPS", PIXCELL["steps"]))
POSTERIORS = np.random.default_rng(0).random((4, 2, 16, 128, 128), np.float32)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    # With UNI2-h's first layer scales, 1e-5, random blocks would add nothing to the tokens, and nothing to the error.
    layout = PIXCELL["embedder_layout"] | {"init_values": 0.1}
    with torch.device("cuda"):
        return {
            "transformer": write_transformer(folder / "transformer", TRANSFORMER),
            "autoencoder": write_autoencoder(folder / "vae", [128, 256, 512, 512], 2),
            "embedder": write_embedder(folder / "pytorch_model.bin", layout),
        }


@pytest.fixture
def tuner(kept):
    yield Tuner(sample_window(kept), set())
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture
def timed(benchmark, tuner):
    """Each call ends by bringing its result to the host, so the clock includes the GPU's work."""

    def timed(group, work, tuned=None):
        benchmark.group = group
        if tuned:
            benchmark.extra_info["error on the sample"] = round(tuned.error, 5)
        torch.backends.cudnn.allow_tf32 = not tuned  # PyTorch's default, which the tuner turns off.
        torch.cuda.reset_peak_memory_stats()
        rounds = 8 if "16" in benchmark.params["side"] else 2
        found = benchmark.pedantic((lambda: tuned(work)) if tuned else work, rounds=rounds, warmup_rounds=1)
        benchmark.extra_info["GB"] = round(torch.cuda.max_memory_reserved() / 1e9, 1)
        assert np.isfinite(found).all()
        assert counters["frames"]["ok"] == counters["frames"]["total"], "a block was not compiled"
        return found

    return timed


@pytest.fixture
def detector(weights, tuner, monkeypatch, side):
    detector = pixcell(monkeypatch, **weights, tuner=tuner, precision=side)
    if side != "stock":
        detector.model = detector._new_model(0)
        detector.model.start_from(
            {"condition_mean": torch.zeros(16, 1536), "condition_deviation": torch.ones(16, 1536)}
        )
    return detector


@pytest.mark.parametrize("side", SIDES)
def test_scoring(timed, weights, detector, side):
    group = "PixCell, scoring 4 windows"
    if side == "stock":
        stock = PixCell(weights["transformer"])
        timed(group, lambda: stock.score(POSTERIORS))
    else:
        timed(group, lambda: detector.model.error_maps(POSTERIORS[:, None, None], 800, range(4)), detector._scoring)


@pytest.mark.parametrize("side", SIDES)
def test_training_step(timed, weights, detector, side):
    from training import Trainer, draw, room_for

    group = "PixCell, a training step of 4 patches"
    if side == "stock":
        stock = PixCell(weights["transformer"])
        timed(group, lambda: stock.step(POSTERIORS))
        return
    trainer = Trainer(detector.model, room_for(detector.tuner.device), 1e-5)
    draws = draw(detector.model, POSTERIORS[:, None, None], np.ones(4), 0, 0)

    def step():
        found = trainer.set_gradients(draws)
        trainer.optimiser.step()
        return found

    timed(group, step, detector._tune("training", lambda: trainer.trial(detector._sample)))


@pytest.mark.parametrize("side", SIDES)
def test_uni2h(timed, weights, tuner, monkeypatch, side):
    monkeypatch.syspath_prepend(ROOT / "detectors/knn")
    from backbones import Backbone, tiles_of

    group, tiles = "UNI2-h, 64 tiles", np.concatenate([tiles_of(tuner.sample)] * 4)
    stock = Uni2h(weights["embedder"])
    if side == "stock":
        timed(group, lambda: stock.vectors(tiles))
    else:
        ours = Backbone("uni2h", weights["embedder"], tuner, side)
        found = timed(group, lambda: ours.vectors(tiles), ours.tuned)
        assert (found * stock.vectors(tiles)).sum(axis=-1).min() > 0.999


@pytest.mark.parametrize("side", SIDES)
def test_autoencoder(timed, weights, tuner, monkeypatch, side):
    group, windows = "The autoencoder, 4 windows", np.stack([tuner.sample] * 4)
    if side == "stock":
        stock = Autoencoder(weights["autoencoder"])
        timed(group, lambda: stock.posteriors(windows))
    else:
        ours = pixcell(monkeypatch, **weights, tuner=tuner, precision=side)._autoencode
        timed(group, lambda: ours.posteriors(windows), ours.tuned)


def test_a_study_keeps_the_gpu_busy(once, benchmark, weights, kept, fresh):
    """One arm of PixCell in four folds, from an empty cache. The driver is asked five times a second."""
    dataset, log, began = cohort(kept, "phantom", 4096, 3072), fresh(), {}
    gc.collect()
    torch.cuda.empty_cache()
    query = ["nvidia-smi", "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits", "-lms", "200"]
    with log.open("w") as file, subprocess.Popen(query, stdout=file) as watcher:
        start = time.monotonic()
        try:
            (result,) = once(
                lambda: cleanslide.run(
                    dataset=dataset,
                    detector="diffusion:pixcell",
                    params=weights | {"steps": STEPS},
                    out=fresh(),
                    cache=fresh(),
                    overlays=False,
                    progress=lambda stage, *_: began.setdefault(stage, round(time.monotonic() - start)),
                )
            ).results
        finally:
            watcher.terminate()
    busy, memory_mib = np.loadtxt(log, delimiter=",").T
    benchmark.extra_info.update(
        steps=STEPS,
        busy=round(busy.mean()),
        by_twentieth=[round(part.mean()) for part in np.array_split(busy, 20)],
        GB=round(memory_mib.max() * 2**20 / 1e9),
        began=began,
        precision=result.provenance.precision,
    )
    assert result.incomplete is None
