"""Benchmarks, each beside its peer. They check that both give the same numbers, and never that either is fast."""

import os
from itertools import count
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from cleanslide.cache.store import Cache


@pytest.fixture(scope="session")
def kept(request):
    """Generated inputs take minutes to make, so they stay between runs."""
    return Cache.open(request.config.cache.mkdir("inputs"))


@pytest.fixture
def fresh(tmp_path):
    """Gives a new path each time that it is called."""
    numbers = count()
    return lambda: tmp_path / str(next(numbers))


@pytest.fixture
def once(benchmark):
    """For work that takes seconds, or that fills a cache."""
    return lambda work: benchmark.pedantic(work, rounds=1)


@pytest.fixture(scope="session")
def samples():
    if not (folder := os.environ.get("CLEANSLIDE_SAMPLES")):
        pytest.skip("CLEANSLIDE_SAMPLES does not name a folder of real sample files")
    return Path(folder)


@pytest.fixture(scope="session")
def resnet18():
    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def pytest_terminal_summary(terminalreporter, config):
    for each in config._benchmarksession.benchmarks:
        if each.extra_info:
            terminalreporter.write_line(f"{each.name}: {each.extra_info}")
