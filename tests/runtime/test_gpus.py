"""How GPUs are shared out, with a stand-in for the driver's tool. No GPU is used."""

import itertools
import json

import pytest

import cleanslide
from cleanslide.runtime.placement import visible_gpus
from makers import DARKNESS, write_detector

LOGS = """
    def __init__(self, log):
        self.log = log

    def fit(self, pool, seed):
        began = time.time()
        time.sleep(1.5)
        with open(self.log, "a") as file:
            print(json.dumps([os.environ["CUDA_VISIBLE_DEVICES"], began, time.time()]), file=file)
"""


@pytest.mark.parametrize(
    ("gpus", "manifest", "devices"),
    [(None, "", {"GPU-0abc", "GPU-1abc"}), (1, "", {"GPU-0abc"}), (0, "", {""}), (2, 'gpu = "never"', {""})],
)
def test_tasks_spread_over_the_gpus_one_to_each(run, fake_gpus, tmp_path, gpus, manifest, devices):
    fake_gpus(2)
    run(
        write_detector(tmp_path / "d", DARKNESS + LOGS, manifest),
        params={"log": tmp_path / "log"},
        gpus=gpus,
        workers=3,
    )
    fits = sorted(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    assert {device for device, *_ in fits} == devices
    assert all(not a[0] or a[0] != b[0] or a[2] < b[1] for a, b in itertools.pairwise(fits))


@pytest.mark.parametrize(
    ("allowed", "ids"), [("1", ["1"]), ("", []), ("-1", []), ("1,5,0", ["1"]), ("GPU-0a, 1", ["GPU-0a", "1"])]
)
def test_the_callers_choice_of_devices_is_kept(fake_gpus, monkeypatch, allowed, ids):
    fake_gpus(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert [gpu.id for gpu in visible_gpus()] == ids


@pytest.mark.parametrize(
    ("present", "gpus", "manifest", "message"),
    [(0, 1, "", "this machine shows 0"), (1, 2, "", "shows 1"), (0, None, 'gpu = "required"', "requires a GPU")],
)
def test_asking_for_a_gpu_that_is_not_there_is_an_error(run, fake_gpus, tmp_path, present, gpus, manifest, message):
    fake_gpus(present)
    with pytest.raises(cleanslide.BadInput, match=message):
        run(write_detector(tmp_path / "d", DARKNESS, manifest), gpus=gpus)


def test_a_gpu_that_pytorch_cannot_see_is_an_error_too(run, fake_gpus, tmp_path):
    fake_gpus(1)
    with pytest.raises(cleanslide.RunFailed, match=r"a GPU was asked for, but PyTorch .* sees none"):
        run(write_detector(tmp_path / "d", "import torch\n" + DARKNESS), gpus=1)


def test_running_out_of_gpu_memory_halves_the_batch_and_changes_no_score(run, tmp_path):
    def limited(most):
        line = (
            f"if len(seeds) > {most}: raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')\n        return"
        )
        return write_detector(tmp_path / f"at-most-{most}", DARKNESS.replace("return", line))

    assert run(limited(1), batch_size=7).results[0].slides == run(limited(99)).results[0].slides
    with pytest.raises(cleanslide.RunFailed, match=r"(?s)batches of 2.*batches of 1.*CUDA out of memory"):
        run(limited(0))


@pytest.mark.parametrize(("memory_gb", "together"), [(8, 3), (12, 2), (13, 1)])
def test_tasks_that_state_their_memory_share_a_gpu_as_far_as_it_goes(run, fake_gpus, tmp_path, memory_gb, together):
    fake_gpus(1)  # Of 25.8 GB.
    detector = write_detector(tmp_path / "d", DARKNESS + LOGS.replace("1.5", "3"), f"gpu_memory_gb = {memory_gb}")
    run(detector, params={"log": tmp_path / "log"}, workers=3)
    spans = [json.loads(line)[1:] for line in (tmp_path / "log").open()]
    assert max(sum(start <= began < end for start, end in spans) for began, _ in spans) == together


def test_a_task_that_fails_beside_another_runs_again_alone(run, fake_gpus, tmp_path):
    fake_gpus(1)
    greedy = LOGS.replace(
        "began =", "import fcntl; fcntl.flock(card := open(self.log, 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB); began ="
    )
    detector = write_detector(tmp_path / "d", DARKNESS + greedy, "gpu_memory_gb = 1")
    assert run(detector, params={"log": tmp_path / "log"}, workers=3).results[0].incomplete is None
    assert len((tmp_path / "log").read_text().splitlines()) == 3
