import re
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cleanslide
from cleanslide.cache.store import Cache
from cleanslide.data.slides.frame import Frame
from cleanslide.errors import BadInput
from makers import ROOT, pixels_of, tissue_pixels, write_detector, write_pyramid

WIDTH_UM, HEIGHT_UM = 2200, 1304  # The last windows start off the grid of every coarse scale.
MARKER = np.s_[1248:1280, 2144:2176]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """A 20x pyramid, with a green square of 32 µm in its bottom right corner."""
    folder, pixels = tmp_path_factory.mktemp("marked"), tissue_pixels(0, WIDTH_UM, HEIGHT_UM)
    pixels[:, 160:] = pixels[:200, 160:].repeat(7, 0)[:HEIGHT_UM]
    pixels[MARKER] = 0, 255, 0
    write_pyramid(folder / "a.tiff", pixels.repeat(2, 0).repeat(2, 1), 0.5, (1, 4, 16))
    (folder / "slides.csv").write_text("slide,annotation\na.tiff,clean")
    return folder


GREEN = """
def green(image):
    return image[..., 1].astype(np.float32) - image[..., 0]

def on_cells(image):
    centres = ((np.arange(128) + 0.5) * len(image) / 128).astype(int)
    return image[centres][:, centres]
"""
WINDOWS = """
class Detector:
    def score(self, windows, seeds):
        assert windows.shape[1:] == (SIDE + 2 * MARGIN, SIDE + 2 * MARGIN, 3)
        return np.stack([on_cells(green(each[MARGIN:, MARGIN:][:SIDE, :SIDE])) for each in windows])
"""
TILES = """
class Detector:
    def encode_green(self, tiles):
        return green(tiles)

    def score(self, windows, seeds):
        n, k, _, tile, _ = windows["green"].shape
        whole = windows["green"].swapaxes(2, 3).reshape(n, k * tile, k * tile)
        assert k * tile == SIDE + 2 * MARGIN
        return np.stack([on_cells(each[MARGIN:, MARGIN:][:SIDE, :SIDE]) for each in whole])
"""
SLIDE = """
class Detector:
    def score_slide(self, image, seed):
        return green(image)
"""


@pytest.mark.parametrize(
    ("code", "mpp", "context_um"),
    [
        *(
            (WINDOWS, *frame)
            for frame in [(0.25, 0), (0.5, 100), (1, 0), (1, 256), (1.5, 64), (3, 10), (7, 512), (16, 0)]
        ),
        *((TILES, *frame) for frame in [(0.5, 64), (1, 128), (4, 0)]),
        *((SLIDE, mpp, 0) for mpp in (4, 6.3, 16)),
    ],
    ids=lambda value: {WINDOWS: "windows", TILES: "tiles", SLIDE: "slide"}.get(value, value),
)
def test_a_marker_lands_in_the_same_cells_at_every_scale_and_margin(marked, tmp_path, code, mpp, context_um):
    sizes = f"SIDE, MARGIN = {round(1024 / mpp)}, {round(context_um / mpp)}"
    manifest = f"mpp = {mpp}\ncontext_um = {context_um}\n" + "encoders.green.tile = 128" * (code == TILES)
    detector = write_detector(tmp_path / "green", sizes + GREEN + code, manifest)
    report = cleanslide.run(
        dataset=marked, detector=detector, out=tmp_path / "out", cache=marked / ".cache", workers=1, overlays=False
    )
    found = np.clip(np.nan_to_num(report.maps()["a"]) - 10, 0, None)
    rows, columns = np.indices(found.shape)
    assert [np.average(axis, weights=found) for axis in (rows, columns)] == pytest.approx([157.5, 269.5], abs=0.35)
    assert (found[157:159, 269:271] > 150).all()
    notes = [note for note in report.results[0].notes if "enlarged" in note]
    assert len(notes) == (mpp < 0.5) == ("were enlarged: a." in (report.out / "leaderboard.md").read_text())


@settings(max_examples=25)
@given(st.floats(0.25, 16), st.integers(0, 300), st.integers(0, 30), st.integers(0, 30))
def test_a_window_equals_pillows_resampling_of_the_same_ground(marked, mpp, context_um, column, row):
    pixels, frame = pixels_of(marked / "a.tiff", Cache.open(marked / ".cache")), Frame(mpp, context_um)
    corner, side = (8 * column + 320, 8 * row), min(frame.scaled_window_px, 64)
    with tifffile.TiffFile(marked / "a.tiff") as tiff:
        level = tiff.pages[pixels.slide.level_for(frame.step)].asarray()
    scale = level.shape[1] / WIDTH_UM
    box = [scale * (start + length * frame.step) for length in (0, side) for start in corner]
    kernel = Image.BILINEAR if frame.step * scale * 1.1 < 1 else Image.LANCZOS
    expected = np.asarray(Image.fromarray(level).resize((side, side), kernel, box)).astype(int)
    margin = frame.scaled_margin_px
    window = frame.window(pixels, corner) if mpp > 1 else frame.square(pixels, corner, side)
    found = window[margin:, margin:] if mpp > 1 else window
    assert np.abs(found[1:side, :side] - expected[1:]).mean() < 0.5


def test_pixels_come_from_the_coarsest_level_that_is_fine_enough_and_beyond_the_edge_is_white(tmp_path, cache):
    with tifffile.TiffWriter(tmp_path / "levels.tiff") as tiff:
        for downsample in (1, 4, 16):
            level = np.full((4096 // downsample, 4096 // downsample, 3), downsample, np.uint8)
            tiff.write(level, tile=(256, 256), subfiletype=int(downsample > 1), metadata=None, compression="zlib")
    pixels = pixels_of(tmp_path / "levels.tiff", cache, mpp=0.25)
    windows = {mpp: Frame(mpp, 32).window(pixels, (0, 0)) for mpp in (0.25, 0.5, 1, 2, 4, 16)}
    assert [int(window[len(window) // 2, len(window) // 2, 0]) for window in windows.values()] == [1, 1, 4, 4, 16, 16]
    for mpp, window in windows.items():
        inside = np.zeros(window.shape, bool)
        inside[(margin := round(32 / mpp)) : -margin, margin:-margin] = True
        assert np.array_equal(window != 255, inside)


def test_a_coarse_window_of_a_scan_with_no_pyramid_is_read_in_parts(tmp_path, cache):
    tile = np.full((512, 512, 3), 99, np.uint8)
    tifffile.imwrite(
        tmp_path / "flat.tiff",
        iter([tile] * 256),
        shape=(8192, 8192, 3),
        dtype="u1",
        tile=(512, 512),
        compression="jpeg",
    )
    pixels, frame = pixels_of(tmp_path / "flat.tiff", cache, mpp=0.25), Frame(16, 512)
    frame.square(pixels, (0, 0), 1)
    tracemalloc.start()
    window = frame.window(pixels, (512, 512))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (window == 99).all()
    assert peak - kept < 3 * 8192**2 / 3


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("mpp = 0.1", "mpp"),
        ("context_um = -1", "context_um"),
        ("mpp = 3\nencoders.a.tile = 256", "power of two"),
        ("context_um = 100\nencoders.a.tile = 256", "whole number of tiles"),
        ("output = 'mask'\nthreshold = 1", "takes no threshold"),
        ("task = 'tumor'\nmpp = 2", "takes no supervised"),
    ],
)
def test_a_manifest_that_cannot_be_served_is_refused(run, tmp_path, manifest, cause):
    with pytest.raises(BadInput, match=cause):
        run(write_detector(tmp_path / "odd", "", manifest))


@pytest.mark.parametrize(
    ("method", "manifest", "cause"),
    [
        ("score_slide(self, image, seed): return image[..., 0]", "", "needs mpp = 4"),
        ("score_slide(self, image, seed): return image[..., 0].T", "mpp = 8", "in proportion"),
        ("score(self, w, seeds): return w[:, ::8, ::8, 0]", "classes = ['a', 'b']", r"must be \(\d, 2, h, w\)"),
        ("score(self, w, seeds): pass", "supervised = true", "has no method fit"),
    ],
)
def test_a_broken_contract_is_named(run, tmp_path, method, manifest, cause):
    with pytest.raises(cleanslide.RunFailed, match=cause):
        run(write_detector(tmp_path / "odd", f"class Detector:\n    def {method}", manifest))


@pytest.mark.parametrize(("name", "finds"), [("supervised", "pen"), ("blur", "focus"), ("overview", "pen")])
def test_the_examples_are_short_valid_and_work_from_run_to_apply(name, finds, tmp_path, marked):
    example, options = ROOT / "examples" / name, {"cache": marked / ".cache", "workers": 1}
    assert len((example / "detector.py").read_text().splitlines()) < 30
    assert cleanslide.validate(example, cache=options["cache"])
    (result,) = cleanslide.run(
        dataset="smoke", detector=example, out=tmp_path / "out", overlays=False, **options
    ).results
    assert result.metrics.auroc_by_class[finds].value > 0.7
    model = cleanslide.fit(dataset="smoke", detector=example, out=tmp_path / "model", **options)
    (slide,) = cleanslide.apply(model.folder, marked, out=tmp_path / "qc", **options).slides
    assert slide.tissue_mm2 > 2


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs/kinds.md").read_text()
    for name in ("supervised", "blur", "overview"):
        code = (ROOT / "examples" / name / "detector.py").read_text()
        assert code in re.findall(r"(?s)```python\n(.*?)```", manual)
