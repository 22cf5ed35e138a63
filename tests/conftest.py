import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import cleanslide
from cleanslide.cache.store import Cache
from makers import write_cohort

pytest_plugins = ["browser", "hosts", "machines", "nodes", "outside"]

# Tests run side by side, and OpenMP's waiting threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"

# A shell starts a background job with Ctrl-C ignored, which the runs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Read it only. `own_cohort` is a copy to change."""
    return write_cohort(tmp_path_factory.mktemp("data") / "six")


@pytest.fixture
def own_cohort(cohort, tmp_path):
    return Path(shutil.copytree(cohort, tmp_path / "six"))


@pytest.fixture(scope="session")
def surveyed(cohort, tmp_path_factory):
    """A cache that holds the cohort's tissue masks and no detector's work."""
    folder = tmp_path_factory.mktemp("surveyed")
    masks = shutil.copytree(cohort / "masks", folder / "masks")
    cleanslide.score(dataset=cohort, maps=masks, name="truth", out=folder / "out", cache=folder / "cache", workers=1)
    return folder / "cache"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEANSLIDE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cache(cache_folder):
    return Cache.open(cache_folder)


@pytest.fixture
def warm(surveyed, cache_folder):
    return Path(shutil.copytree(surveyed, cache_folder, copy_function=os.link, dirs_exist_ok=True))


@pytest.fixture
def run(cohort, warm, tmp_path):
    def run(detector, **arguments):
        defaults = {"dataset": cohort, "out": tmp_path / "out", "workers": 1, "overlays": False}
        return cleanslide.run(detector=detector, **(defaults | arguments))

    return run
