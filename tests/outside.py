"""Real files that are not part of the repository."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    if not (folder := os.environ.get("CLEANSLIDE_SAMPLES")):
        pytest.skip("CLEANSLIDE_SAMPLES does not name a folder of real sample files")
    return Path(folder)


@pytest.fixture(scope="session")
def resnet18():
    from cleanslide.errors import WeightsUnavailable
    from cleanslide.runtime.manifest import find_submission
    from cleanslide.runtime.weights import fetch_weights

    submission = find_submission("knn:resnet18", {})
    try:
        return fetch_weights("backbone", submission.chosen.weights["backbone"], submission.folder, None)
    except WeightsUnavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
