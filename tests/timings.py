"""Times single steps beside the usual way of doing each. Not a test: `python tests/timings.py [IMAGE.sif]`."""

import sys
import tempfile
import timeit
from pathlib import Path

import cv2
import numpy as np
import openslide
from scipy import stats

import cleanslide
from cleanslide.cache.store import Cache
from cleanslide.detection import calls
from cleanslide.detection.detector import find_submission, settle
from cleanslide.detection.placement import Placement
from cleanslide.detection.process import Settings
from makers import pixels_of, result_of, tissue_pixels, write_detector, write_pyramid
from test_threshold import our_flags, protocol_flags


def row(name, ours, theirs=None, per=1):
    medians = [np.median(timeit.repeat(call, number=1, repeat=7)) / per * 1000 for call in (ours, theirs) if call]
    print(f"{name:52}", *(f"{milliseconds:9.1f} ms" for milliseconds in medians))


def threshold_rule(folder):
    for shape in ((384, 512), (2500, 3000)):
        fold = [cv2.GaussianBlur(np.random.default_rng(0).random(shape, np.float32), (0, 0), 3)], [np.ones(shape, bool)]
        row(f"Rule on {shape} cells; SciPy", lambda f=fold: our_flags(*f, folder), lambda f=fold: [*protocol_flags(*f)])


def paired_bootstrap():
    for slides in (4, 300):
        old, new = np.random.default_rng(0).integers(1, 5000, (2, slides))
        results = result_of("old", old.tolist()), result_of("new", new.tolist())
        options = {"paired": True, "method": "percentile", "n_resamples": 20_000}
        row(
            f"Verdict on {slides} clean slides; SciPy's bootstrap",
            lambda r=results: cleanslide.compare(*r),
            lambda data=(old, new), o=options: stats.bootstrap(data, lambda a, b, axis: b.sum(axis) / a.sum(axis), **o),
        )


def reading(folder, cache):
    path = write_pyramid(folder / "slide.tiff", tissue_pixels(0, 8192, 4096), 1.0, compression="jpeg")
    pixels, handle = pixels_of(path, cache), openslide.OpenSlide(path)
    corners = [(x, y) for y in range(0, 4096, 1024) for x in range(0, 8192, 1024)]
    row(
        "Reading a window; OpenSlide's read_region",
        lambda: [pixels.square(corner, 1024) for corner in corners],
        lambda: [np.asarray(handle.read_region(corner, 0, (1024, 1024)).convert("RGB")) for corner in corners],
        per=len(corners),
    )


def wire(folder, cache, image):
    code = "class Detector:\n    def score(self, windows, seeds): return np.zeros((len(seeds), 1, 1))"
    detector = settle(find_submission(write_detector(folder / "idle", code), {}), Placement(cache, image=image), cache)
    where, windows = "a container" if image else "a process", {"": np.ones((4, 1024, 1024, 3), np.uint8)}
    row(f"Starting a detector in {where}", lambda: calls.probe(detector, Settings()))
    with calls.constructed(detector, Settings()) as process:
        row(f"Moving a window to {where}", lambda: [calls.score(process, windows, [0] * 4) for _ in range(25)], per=100)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as name:
        scratch, store = Path(name), Cache.open(Path(name, "cache"))
        threshold_rule(scratch)
        paired_bootstrap()
        reading(scratch, store)
        for sif in (None, *map(Path, sys.argv[1:])):
            wire(scratch, store, sif)
