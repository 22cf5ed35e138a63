"""Benchmarks, each beside its peer. They check that both give the same numbers, and never that either is fast."""

from itertools import count

import pytest

from cleanslide.cache.store import Cache

pytest_plugins = ["outside"]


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


def pytest_terminal_summary(terminalreporter, config):
    for each in config._benchmarksession.benchmarks:
        if each.extra_info:
            terminalreporter.write_line(f"{each.name}: {each.extra_info}")
