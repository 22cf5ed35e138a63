"""Workers that are forked after a detector's libraries are imported must be as fresh as started ones."""

import json
import sys

import psutil
import pytest

import cleanslide
from makers import DARKNESS, numbers, running, wait_until, write_detector

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
PRELOAD = 'preload = ["heavy", "numpy.random"]'
REPORTS = """
    def __init__(self, log):
        self.log = log

    def fit(self, pool, seed):
        import heavy, tempfile
        heavy.met.append(1)
        seen = heavy.importer, os.getpid(), len(heavy.met), os.listdir(), os.getcwd() == tempfile.gettempdir()
        with open(self.log, "a") as file:
            print(json.dumps([*seen, np.random.random()]), file=file)
        Path("left behind").touch()
"""


@pytest.fixture
def heavy(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    (module := tmp_path / "site/heavy.py").write_text("import os\nimporter, met = os.getpid(), []")
    return module


def test_libraries_are_imported_once_and_nothing_passes_from_task_to_task(run, heavy, tmp_path):
    params = {"log": tmp_path / "log"}
    forked = run(write_detector(tmp_path / "d", DARKNESS + REPORTS, PRELOAD), params=params).results[0]
    importers, workers, met, files, own_tmp, draws = zip(*map(json.loads, params["log"].open()), strict=True)
    assert (len({*importers}), len({*workers} - {*importers}), len({*draws})) == (1, 3, 3)
    assert (met, files, own_tmp) == ((1,) * 3, ([],) * 3, (True,) * 3)
    wait_until(lambda: not psutil.pid_exists(importers[0]) or not running([psutil.Process(importers[0])]), 10)
    started = run(write_detector(tmp_path / "d", DARKNESS + REPORTS), params=params, out=tmp_path / "other").results[0]
    assert numbers(forked)["slides"] == numbers(started)["slides"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("raise ValueError('no luck')", r"(?s)raised an error in score.*ValueError: no luck"),
        ("time.sleep(600)", r"(?s)did not finish score in 3 s.*line 6 in score"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was killed .*lack of memory"),
        ("os.fork() or time.sleep(600); os._exit(3)", "exited with status 3"),
    ],
)
def test_a_forked_workers_failure_is_explained(run, heavy, tmp_path, line, message):
    code = f"class Detector:\n    def score(self, windows, seeds):\n        {line}"
    with pytest.raises(cleanslide.RunFailed, match=message):
        run(write_detector(tmp_path / "bad", code, PRELOAD), timeout=3 if line.startswith("time") else None)


@pytest.mark.parametrize(
    ("source", "message"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(7)", "exited with status 7")]
)
def test_a_library_that_fails_to_import_fails_as_it_would_without_preloading(run, heavy, tmp_path, source, message):
    heavy.write_text(source)
    with pytest.raises(cleanslide.RunFailed, match=message):
        run(write_detector(tmp_path / "d", DARKNESS + REPORTS, PRELOAD), params={"log": tmp_path / "log"})
