"""Small slides, detectors and results for tests."""

import json
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
import tifffile
from PIL import Image

from cleanslide.artifact.metrics import measure
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.protocol import REGIONS
from cleanslide.artifact.result import Result
from cleanslide.artifact.slide_counts import RegionCounts, SlideCounts
from cleanslide.data.datasets.dataset import open_dataset
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Slide, describe_slide
from cleanslide.errors import Problems
from cleanslide.results.files import result_bytes
from cleanslide.runtime.worker.tuner import Tuner

ROOT = Path(__file__).parent.parent
WIDTH, HEIGHT = 2048, 1536
FOLD_OF = ["A", "A", "B", "B", "C", "C"]
BLOT = np.s_[160:480, 1600:1920]
HAIRLINE = np.s_[1200:1300, 1537:1538]  # It reaches no cell's centre.


def tissue_pixels(seed, width=WIDTH, height=HEIGHT):
    """Mottled pink, with glass down the left edge and a paler, mottled band along the bottom."""
    rng = np.random.default_rng(seed)
    amount = cv2.resize(rng.uniform(0.4, 1, (height // 6, width // 6)).astype(np.float32), (width, height))
    amount[height * 3 // 5 :] *= 0.3
    amount[:, :160] = 0
    return (243 * 10 ** (-amount[..., None] * np.float32([0.2, 0.7, 0.35]))).astype(np.uint8)


def tuner():
    """As the worker would make it, for a detector in this process."""
    return Tuner(tissue_pixels(0, 1024, 1024), set())


def write_cohort(folder):
    """Six slides in three folds; the odd ones have ink. Blue's last 3 bits give the slide, and red's last the ink."""
    (folder / "masks").mkdir(parents=True)
    lines = ["slide,annotation,fold,mpp"]
    for number, fold in enumerate(FOLD_OF):
        pixels, mask = tissue_pixels(number), np.zeros((HEIGHT, WIDTH), bool)
        if number % 2:
            mask[BLOT] = mask[HAIRLINE] = True
            pixels[mask] //= np.uint8([6, 3, 2])
        pixels[..., 2] = pixels[..., 2] & 0xF8 | number
        pixels[..., 0] = pixels[..., 0] & 0xFE | mask
        Image.fromarray(pixels).save(folder / f"s{number}.png", compress_level=1)
        Image.fromarray(mask).save(folder / "masks" / f"s{number}.png")
        lines.append(f"s{number}.png,{f'masks/s{number}.png' if number % 2 else 'clean'},{fold},1")
    (folder / "slides.csv").write_text("\n".join(lines) + "\n")
    return folder


def write_exact_cohort(folder):
    """Its bytes are the same on every machine, since it is made by whole numbers and written without a library."""
    rows = ["slide,annotation,mpp,fold,split"]
    for number, split in enumerate(["train", "train", "validation", "validation", "test", "test"]):
        pixels = np.full((1000, 1000, 3), 243, np.uint8)
        texture = np.random.RandomState(number).randint(0, 90, (115, 115, 3)).repeat(8, 0).repeat(8, 1)
        pixels[40:960, 40:960] = texture + np.array([130, 40, 110])
        (folder / f"s{number}.ppm").write_bytes(b"P6 1000 1000 255\n" + pixels.tobytes())
        ring = [[750, 750], [930, 770], [900, 940], [750, 750]]
        (folder / f"s{number}.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
        np.save(folder / f"s{number}.npy", texture[..., 0])
        rows.append(f"s{number}.ppm,{f's{number}.json' if number % 2 else 'clean'},1.6,{'AB'[number // 3]},{split}")
    (folder / "slides.csv").write_text("\n".join(rows))
    return folder


def write_pyramid(path, pixels, mpp=None, downsamples=(1,), compression=None):
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(downsample))
            size = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            options = {"compression": compression, "subfiletype": int(downsample > 1), "metadata": None}
            tiff.write(level, tile=(256, 256), **options, **size)
    return path


def write_detector(folder, code, manifest=""):
    folder.mkdir(exist_ok=True)
    (folder / "detector.toml").write_text(f'name = "{folder.name}"\n' + textwrap.dedent(manifest))
    header = "import json, os, signal, sys, time\nfrom pathlib import Path\nimport numpy as np\n"
    (folder / "detector.py").write_text(header + textwrap.dedent(code))
    return folder


DARKNESS = """
class Detector:
    def score(self, windows, seeds):
        return -windows[:, 4::8, 4::8, 0].astype(np.float32)
"""


def pixels_of(path, cache, mpp=None, level="exact"):
    slide = describe_slide(path, mpp, level)
    return Pixels.of(slide, cache)


def dataset_at(folder, cache, **protocol):
    problems = Problems()
    return open_dataset(read_listing(folder, Path(), cache, problems), cache, problems, **protocol)


def layouts_at(folder, cache, protocol):
    listing = read_listing(folder, Path(), cache, Problems())
    listing = replace(listing, card=listing.card.with_any_name()) if protocol == "paper" else listing
    return [Layout.of(slide, cache, protocol) for slide in open_dataset(listing, cache, Problems()).slides]


def command(*arguments):
    return [sys.executable, "-m", "cleanslide", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def running(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if alive(process)]


def numbers(result):
    """All of a result that must not depend on how it was run."""
    return result.model_dump(exclude={"provenance"})


def slide_counts(name, fold="F1", /, case=None, false=0, cells=10_000, **found):
    """Each artifact type is given as (flagged, annotated)."""
    region = RegionCounts(
        cells={"unannotated": cells} | {kind: whole for kind, (_, whole) in found.items()},
        flagged={"unannotated": false} | {kind: part for kind, (part, _) in found.items()},
    )
    return SlideCounts(
        name=name,
        case=case or name,
        fold=fold,
        clean=not found,
        windows=1,
        unscored_cells=0,
        regions=dict.fromkeys(REGIONS, region),
        curve=None,
    )


def result_of(arm, false_positives, seed=42, focus=700, **changes):
    """A clean slide of 10,000 cells for each count, in four folds, and one slide with 1,000 cells out of focus."""
    slides = [slide_counts(f"c{i:02}", f"F{i % 4 + 1}", false=false) for i, false in enumerate(false_positives)]
    slides.append(slide_counts("blurred", focus=(focus, 1000)))
    fields = {
        "schema_version": 1,
        "task": "artifact",
        "arm": arm,
        "dataset": {"name": "made-up", "digest": "d", "origin": "synthetic"},
        "protocol": {"digest": "p"},
        "detector": {"name": arm, "digest": arm, "output": "mask"},
        "pool": {"name": "entropy"},
        "seed": seed,
        "incomplete": None,
        "notes": [],
        "metrics": measure(slides, "paper"),
        "intervals": "dirichlet",
        "folds": [],
        "slides": slides,
        "provenance": {
            "runtime": "process",
            "versions": {},
            "detector_versions": {},
            "hardware": [],
            "seconds": {},
            "peak_memory_mb": None,
        },
    }
    return Result.model_validate(fields | changes)


def slide_of(width, height):
    return Slide(Path("a.svs"), None, ((width, height),), (1.0,), 1.0, 0, (width, height))


def write_result(result, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(result_bytes(result))
