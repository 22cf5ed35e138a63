"""Single steps on one core, each beside the usual way."""

import itertools
import sys
from pathlib import Path

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from scipy import stats
from threadpoolctl import threadpool_limits

from cleanslide.artifact.criteria.base import ArmResults, times_drawn
from cleanslide.artifact.criteria.pairwise import Bootstrap
from cleanslide.data.datasets.card import Card
from cleanslide.data.phantom.recipes import SectionRecipe, draw_slide
from cleanslide.data.robust_tissue import glass_colour, robust_mask
from cleanslide.data.slides import reader, tile_grid
from cleanslide.data.slides.slide import Slide
from cleanslide.data.tissue import entropy_mask
from cleanslide.tumor.patches.classes import candidates, read_lesions
from cleanslide.tumor.patches.macenko import CUSTOMARY, normalised
from makers import ROOT, pixels_of, result_of
from nodes import as_sets, box_by_box
from sections import scanned, section, stroke
from threshold_rule import our_flags, protocol_flags

sys.path.append(str(ROOT / "detectors/knn"))
pytestmark = pytest.mark.parametrize("side", ["cleanslide", "peer"])


@pytest.fixture
def race(benchmark, side):
    """Times one side, and returns what it made."""

    def race(group, ours, theirs, rounds=5):
        benchmark.group = group
        cv2.setNumThreads(1)
        with threadpool_limits(1):
            return benchmark.pedantic(ours if side == "cleanslide" else theirs, rounds=rounds, warmup_rounds=rounds > 1)

    yield race
    cv2.setNumThreads(-1)


@pytest.mark.parametrize("rows", [1000, 20_000, 150_000])
def test_exact_search(race, side, rows):
    """Unit vectors in 40 clusters about a common mean, as tissue gives. The index's making is timed too."""
    import faiss
    import torch  # noqa: F401 (a forked worker has it loaded already)
    from search import fastest_search

    rng = np.random.default_rng(0)
    centres = rng.standard_normal((40, 1536), np.float32) + 1
    vectors = centres[rng.integers(40, size=rows + 20 * 256)]
    vectors += 0.7 * rng.standard_normal(vectors.shape, np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    bank, windows = vectors[:rows], vectors[rows:].reshape(20, 256, -1)

    def flat():
        index = faiss.IndexFlatIP(1536)
        index.add(bank)
        return [index.search(window, 1)[1][:, 0] for window in windows]

    group = f"Exact search, 20 windows in {rows:,} vectors"
    found = race(group, lambda: [*map(fastest_search(bank), windows)], flat, 1 if rows > 50_000 else 3)
    for window, nearest in list(zip(windows, found, strict=True))[:2]:
        cosines = window @ bank.T
        assert (cosines.max(axis=1) - cosines[np.arange(256), nearest]).max() < 1e-6


SCANS = {  # µm a pixel, the base's size, and how it reaches 10x.
    "10x": (1.0, (4096, 3072), "exact"),
    "40x, nearest level": (0.2525, (16_387, 12_290), "nearest"),
    "40x, resampled": (0.2525, (16_387, 12_290), "exact"),
    "20x, resampled": (0.5, (8192, 6144), "exact"),
}


@pytest.mark.parametrize("scan", SCANS)
def test_slide_to_windows(race, kept, scan):
    """In JPEG tiles of 240 px, with a second level that need not be a whole fraction of the base, as Aperio's are."""
    mpp, base, choice = SCANS[scan]
    if not (path := kept.root / f"scan-{mpp}.tiff").exists():
        section = draw_slide(SectionRecipe("scan", "breast", ("fold",), 9, 4096, 3072))[0]
        with tifffile.TiffWriter(path) as tiff:
            for downsample in (1, 4):
                size = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"}
                level = cv2.resize(section, (base[0] // downsample, base[1] // downsample))
                tiff.write(level, tile=(240, 240), compression="jpeg", subfiletype=int(downsample > 1), **size)
    pixels = pixels_of(path, kept, level=choice)
    level, corners = pixels.slide.level, [(x, y) for y in range(0, 3072, 1024) for x in range(0, 4096, 1024)]
    steps = np.divide(pixels.slide.levels[level], pixels.slide.size_px)

    def ours():
        for remembered in (reader._block, tile_grid._tile):
            remembered.cache_clear()
        return [pixels.square(corner, 1024) for corner in corners]

    def window(slide, corner):
        (start, rest), sides = np.divmod(corner * steps, 1), 1024 * steps
        place = np.round(start * slide.level_downsamples[level]).astype(int).tolist()
        region = slide.read_region(place, level, np.ceil(rest + sides).astype(int).tolist()).convert("RGB")
        return np.asarray(region.resize((1024, 1024), Image.Resampling.LANCZOS, (*rest, *rest + sides)))

    def loop():
        with openslide.OpenSlide(path) as slide:
            return [window(slide, corner) for corner in corners]

    found = race(f"12 windows of a scan at {scan}", ours, loop)
    assert np.abs(np.subtract(found, loop(), dtype=np.int16)).mean() < 1


@pytest.mark.parametrize("shape", [(384, 512), (2500, 3000)], ids=str)
def test_threshold_rule(race, tmp_path, shape):
    scores = cv2.GaussianBlur(np.random.default_rng(0).random(shape, np.float32), (0, 0), 3)
    fold = [scores], [np.ones(shape, bool)]
    found = race(f"Threshold rule, {shape}", lambda: our_flags(*fold, tmp_path), lambda: [*protocol_flags(*fold)])
    assert np.array_equal(found, [*protocol_flags(*fold)])


@pytest.mark.parametrize("slides", [4, 55])
def test_paired_resamples(race, slides):
    counts = np.random.default_rng(0).integers(1, 5000, (20, slides))
    results = [result_of(f"arm-{number}", each.tolist()) for number, each in enumerate(counts)]
    options = {"paired": True, "method": "percentile", "n_resamples": 20_000, "confidence_level": 0.975, "rng": 0}

    def ours():
        times_drawn.cache_clear()
        pairs = itertools.combinations([ArmResults((result,)) for result in results], 2)
        return [Bootstrap().test(*pair, ())[2]["high"] for pair in pairs]

    def upper_end(pair):
        found = stats.bootstrap(pair, lambda old, new, axis: new.sum(axis) / old.sum(axis), **options)
        return found.confidence_interval.high

    group = f"20,000 paired resamples, 20 entries on {slides} clean slides"
    found = race(group, ours, lambda: [*map(upper_end, itertools.combinations(counts, 2))], 3)
    assert found[:5] == pytest.approx([upper_end((counts[0], other)) for other in counts[1:6]], rel=0.1)


def test_labelling_a_slides_grid(race, samples, side):
    """The slide is not at hand: tissue is taken to lie 1 mm around the lesions."""
    size = 97_792, 221_184
    slide = Slide(Path("tumor_085"), None, (size,), (1.0,), 0.25, 0, size)
    lesions = read_lesions(samples / "annotations/camelyon16_asap/tumor_085.xml", slide, Card())
    tissue = np.zeros((512, 226), bool)
    left, top, right, bottom = (np.add(lesions.tumor.bounds, (-4000, -4000, 4000, 4000)) // 432).astype(int)
    tissue[top:bottom, left:right] = True

    def ours():
        return candidates(lesions, tissue, (0, 0, *size), 224)

    found = race("Labelling a slide's grid", ours, lambda: box_by_box(lesions.tumor, tissue, size, 224), 1)
    assert side == "cleanslide" or found == as_sets(ours())


def test_macenko(race, samples):
    from torchstain.base.normalizers import MacenkoNormalizer

    patches = [np.array(Image.open(file).convert("RGB"))[:224, :224] for file in samples.glob("camelyon16_patches/*/*")]
    patches, peer = [each for each in patches if normalised(each, CUSTOMARY) is not None], MacenkoNormalizer("torch")

    def theirs():
        import torch

        return [peer.normalize(torch.from_numpy(each).permute(2, 0, 1), stains=False)[0].numpy() for each in patches]

    found = race(f"Macenko, {len(patches)} patches", lambda: [normalised(each, CUSTOMARY) for each in patches], theirs)
    assert np.abs(np.subtract(found, theirs(), dtype=np.int16, casting="unsafe")).mean() < 2


@pytest.mark.parametrize("across", [1, 4])
def test_robust_tissue_beside_the_entropy_method(race, across):
    """Fatty sections with a stroke of ink, which is the slow case for `robust`."""
    density, _ = section("fat", rng := np.random.default_rng(0))
    image = np.tile(scanned(density + stroke("blue", rng), rng), (across, across, 1))
    found = race(
        f"tissue, {across**2} sections",
        lambda: robust_mask(image, 4, glass_colour(image, 4)),
        lambda: entropy_mask(image),
    )
    assert 0.1 < found.mean() < 0.5
