"""Detectors that go wrong, and runs that are cut short."""

import json
import signal
import socket
import struct
import subprocess

import psutil
import pytest

import cleanslide
from cleanslide.runtime.worker import wire
from makers import DARKNESS, cli, command, numbers, running, wait_until, write_detector


def scoring(line):
    return f"class Detector:\n    def score(self, windows, seeds):\n        print('last words')\n        {line}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("raise ValueError('no luck')", r"(?s)raised an error in score.*bad/detector\.py.*ValueError: no luck"),
        ("time.sleep(600)", r"(?s)did not finish score in 4 s.*line 7 in score"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was killed .*lack of memory"),
        ("os.fork() or time.sleep(600); os._exit(3)", "exited with status 3"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("sys.exit(0)", "exited with status 0"),
        ("return np.full((len(seeds), 8, 8), np.nan)", "NaN"),
        ("return np.full((len(seeds), 8, 8), -np.inf)", "infinite"),
        ("return np.zeros((len(seeds), 100, 100))", r"shape \(4, 100, 100\)"),
        ("return np.zeros((len(seeds), 0, 8))", r"shape \(4, 0, 8\)"),
        ("return np.zeros((1, 8, 8))", r"shape \(1, 8, 8\)"),
        ("return np.zeros(len(seeds))", r"shape \(4,\)"),
        ("return None", "returned 'None' from score"),
        ("return [[1], [1, 2]]", "a list that is no array"),
    ],
)
def test_a_failure_is_explained_with_the_end_of_the_log_and_leaves_no_result(run, warm, tmp_path, line, message):
    with pytest.raises(cleanslide.RunFailed, match=message) as raised:
        run(write_detector(tmp_path / "bad", scoring(line)), timeout=4 if "time.sleep" in line[:10] else None)
    assert "| last words" in str(raised.value)
    assert not [*(tmp_path / "out/results").iterdir()]
    assert not [*warm.glob("maps/*/")]


@pytest.mark.parametrize(
    ("code", "manifest", "message"),
    [
        ("import no_such_library", "", "(?s)in its import.*no_such_library"),
        ("class Detector: pass", "", "has no method score"),
        (DARKNESS, "encoders.e.tile = 256", "has no method encode_e"),
        (DARKNESS + "    def save(self, folder): pass", "", "only one of save and load"),
        (DARKNESS, 'output = "mask"', "other than 0 and 1"),
        (
            DARKNESS + "    def encode_e(self, tiles): return np.zeros(1)",
            "encoders.e.tile = 512",
            "\\(1,\\) from encode_e",
        ),
        (DARKNESS + "    def fit(self, pool, seed): pool.tiles('x')", "", "pool.tiles takes one of"),
    ],
)
def test_a_broken_contract_is_named(run, tmp_path, code, manifest, message):
    with pytest.raises(cleanslide.RunFailed, match=message):
        run(write_detector(tmp_path / "bad", code, manifest))


def test_printing_and_reading_standard_input_are_harmless(run, tmp_path):
    noise = "print('x' * 3_000_000); os.write(1, bytes(range(256))); os.system('echo y'); sys.stdin.read()"
    noisy = f"{noise}\n" + DARKNESS.replace("return", f"{noise}\n        return")
    quiet, loud = (
        run(write_detector(tmp_path / name, code)).results[0] for name, code in (("a", DARKNESS), ("b", noisy))
    )
    assert loud.slides == quiet.slides


def test_the_other_arms_go_on_and_an_earlier_result_is_set_aside(cohort, warm, tmp_path):
    write_detector(tmp_path / "bad", DARKNESS)
    (tmp_path / "study.toml").write_text(
        f'dataset = "{cohort}"\narms.bad = {{ detector = "bad", pool = "entropy" }}\n'
        'arms.good = { detector = "texture", pool = "entropy" }\n'
        'comparisons = [{ baseline = "good", candidate = "bad" }]'
    )
    arguments = "run", tmp_path / "study.toml", "--out", tmp_path / "out", "--no-overlays"
    assert cli(*arguments).returncode == 0
    write_detector(tmp_path / "bad", scoring("1 / 0"))
    done = cli(*arguments)
    assert done.returncode == 1
    assert "No result for bad, seed 42" in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert [file.suffix for file in sorted((tmp_path / "out/results").iterdir())] == [".stale", ".json"]
    page = (tmp_path / "out/leaderboard.md").read_text()
    assert ("| bad |" in page, "Not judged: bad against good." in page) == (False, True)
    assert not (tmp_path / "out/verdicts.json").exists()


STALLS = """
    def __init__(self, folder):
        self.folder = Path(folder)

    def fit(self, pool, seed):
        step = pool.checkpoints / "step"
        with open(self.folder / "fits", "a") as log:
            log.write("resumed " if step.exists() else "started ")
        step.touch()
        if (self.folder / "stall").exists() and len((self.folder / "fits").read_text().split()) == 2:
            (self.folder / "stalled").touch()
            time.sleep(600)

    def save(self, folder):
        pass

    def load(self, folder):
        pass
"""


@pytest.mark.parametrize("how", ["kill the command", "kill everything", "ctrl-c"])
def test_a_killed_run_leaves_nothing_running_and_resumes_where_it_stopped(run, cohort, tmp_path, how):
    detector = write_detector(tmp_path / "slow", DARKNESS + STALLS)
    (tmp_path / "stall").touch()
    arguments = "--dataset", cohort, "--detector", detector, "--set", f"folder={tmp_path}", "--out", tmp_path / "out"
    first = psutil.Popen(command("run", *arguments, "--workers", 1), stderr=subprocess.PIPE, text=True)
    wait_until((tmp_path / "stalled").exists)
    children = first.children(recursive=True)
    for process in [first, *children] if how == "kill everything" else [first]:
        process.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    assert "Traceback" not in first.communicate(timeout=60)[1]
    wait_until(lambda: not running(children), 30)
    assert not [*(tmp_path / "out/results").iterdir()]

    resumed = run(detector, params={"folder": tmp_path}).results[0]
    assert (tmp_path / "fits").read_text().split() == ["started", "started", "resumed", "started"]
    assert resumed.slides == run(write_detector(tmp_path / "plain", DARKNESS)).results[0].slides


def test_two_runs_share_a_cache_and_the_work(cohort, warm, tmp_path):
    detector = write_detector(tmp_path / "slow", DARKNESS + STALLS.replace("step.touch()", "time.sleep(0.5)"))
    arguments = "run", "--dataset", cohort, "--detector", detector, "--set", f"folder={tmp_path}", "--out"
    runs = [subprocess.Popen(command(*arguments, tmp_path / name)) for name in "ab"]
    assert [process.wait(300) for process in runs] == [0, 0]
    assert (tmp_path / "fits").read_text().split() == ["started"] * 3
    first, second = (cleanslide.read_result(next((tmp_path / name / "results").iterdir())) for name in "ab")
    assert numbers(first) == numbers(second)


@pytest.mark.parametrize(
    "header",
    [
        [],
        {},
        {"arrays": [["a", "|O", [1]]]},
        {"arrays": [["a", "<f8", [10**9, 10**9]]]},
        {"arrays": [["a", "<f8", [-1]]]},
    ],
)
def test_the_wire_takes_only_plain_arrays_of_a_bounded_size(header):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        text = json.dumps(header).encode()
        theirs.sendall(struct.pack("<I", len(text)) + text)
        with pytest.raises(ValueError, match=r"malformed|real numbers|MiB"):
            wire.receive(ours)
