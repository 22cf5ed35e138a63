import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from shapely import box

import cleanslide
from cleanslide.data.annotations.truth import read_truth
from cleanslide.data.datasets.card import Card
from cleanslide.data.slides.slide import describe_slide
from cleanslide.data.tissue import find_tissue
from cleanslide.errors import BadInput
from makers import DARKNESS, HEIGHT, WIDTH, pixels_of, tissue_pixels, write_detector, write_pyramid
from scanners import corners, write_aperio, write_asap, write_leica, write_qupath

CORNER, GLASS = (2400, 3200), (6400, 9600)
WITHIN = np.s_[400 : 400 + HEIGHT // 8, 300 : 300 + WIDTH // 8]


@pytest.fixture
def bounded(tmp_path):
    return write_leica(tmp_path / "a.scn", tissue_pixels(0), CORNER, GLASS)


def test_tissue_is_sought_within_the_scan_bounds(bounded, tmp_path, cache):
    pixels = pixels_of(bounded, cache)
    assert (pixels.slide.levels[0], pixels.slide.bounds) == (GLASS, (*CORNER, WIDTH, HEIGHT))
    found = find_tissue(pixels)
    alone = find_tissue(pixels_of(write_pyramid(tmp_path / "a.tif", tissue_pixels(0), 1), cache))
    for name in ("saturated", "saturated_or_dark", "entropy"):
        assert np.array_equal(getattr(found, name)[WITHIN], getattr(alone, name))
        assert getattr(found, name).sum() == getattr(alone, name).sum() > 0


def test_qupath_counts_from_the_bounds_and_asap_from_the_glass_unless_the_card_says(bounded, tmp_path, cache):
    slide, spot = describe_slide(bounded, None, "exact"), np.array([400, 160, 560, 800])
    on_glass = spot + np.tile(CORNER, 2)
    small, whole = np.zeros((HEIGHT // 4, WIDTH // 4), bool), np.zeros((GLASS[1] // 4, GLASS[0] // 4), bool)
    small[40:200, 100:140] = whole[840:1000, 700:740] = True
    Image.fromarray(small).save(tmp_path / "small.png")
    Image.fromarray(whole).save(tmp_path / "whole.png")
    expected = whole[::2, ::2]
    for path, origin in [
        (write_qupath(tmp_path / "a.json", [(None, box(*spot))]), None),
        (write_asap(tmp_path / "a.xml", [("None", corners(*on_glass))]), None),
        (tmp_path / "whole.png", None),
        (write_qupath(tmp_path / "b.json", [(None, box(*on_glass))]), "slide"),
        (write_asap(tmp_path / "b.xml", [("None", corners(*spot))]), "bounds"),
        (tmp_path / "small.png", "bounds"),
    ]:
        truth = read_truth(slide, path, path, Card(annotation_origin=origin), cache)
        for cells in (truth.labels(), truth.touched(), truth.tissue()):
            assert np.array_equal(cells, expected), path
        assert truth.entry.facts["annotated_share"] == pytest.approx(small.mean())
    for name in ("b.json", "b.xml", "small.png"):
        with pytest.raises(BadInput, match="annotation_origin"):
            read_truth(slide, tmp_path / name, None, Card(), cache)


def test_an_injected_copy_holds_just_the_scan_and_is_known_as_a_copy(bounded, tmp_path, cache):
    (tmp_path / "slides.csv").write_text("slide,annotation\na.scn,clean")
    cleanslide.inject(tmp_path, out=tmp_path / "made", strengths=[1], workers=1)
    control = pixels_of(tmp_path / "made/slides/a-control.tiff", cache)
    assert control.slide.size_px == (WIDTH, HEIGHT)
    assert np.abs(control.rectangle((0, 0), WIDTH, HEIGHT).astype(int) - tissue_pixels(0)).mean() < 1.5
    (tmp_path / "slides.csv").write_text("slide,annotation,case\na.scn,clean,renamed")
    with pytest.raises(BadInput, match="which is fitted on"):
        cleanslide.run(dataset=tmp_path / "made", fit_on=tmp_path, detector="texture", out=tmp_path / "out")


def test_the_pixel_size_outranks_the_objective(tmp_path):
    write_aperio(tmp_path / "a.svs", tissue_pixels(0), mpp=0.5, objective=40)
    (tmp_path / "slides.csv").write_text("slide,annotation\na.svs,clean")
    assert describe_slide(tmp_path / "a.svs", None, "exact").size_px == (WIDTH // 2, HEIGHT // 2)
    assert "40x objective" in cleanslide.inspect(tmp_path, out=tmp_path / "out").slides[0].notes[0]


@pytest.mark.parametrize("mpp", [0.025, 5.0])
def test_a_pixel_size_that_is_tenfold_off_is_asked_for(tmp_path, mpp):
    with pytest.raises(BadInput, match=r"a\.svs: the file states .* column 'mpp'"):
        describe_slide(write_aperio(tmp_path / "a.svs", tissue_pixels(0, 300, 300), mpp, 20), None, "exact")


def test_missing_tiles_are_background_and_no_tissue(tmp_path, cache):
    pixels = tissue_pixels(0)
    tiles = (
        None if x >= 1024 else pixels[y : y + 256, x : x + 256]
        for y in range(0, HEIGHT, 256)
        for x in range(0, WIDTH, 256)
    )
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=pixels.shape, dtype=np.uint8, tile=(256, 256), compression="lzw")
    slide = pixels_of(tmp_path / "a.tif", cache, mpp=1)
    assert (slide.square((1024, 0), 1024) == 255).all()
    survey = find_tissue(slide)
    assert survey.entropy[:100, 40:120].all()
    assert not (survey.entropy | survey.saturated_or_dark)[:, 135:].any()


@pytest.mark.parametrize("compression", ["zlib", "zstd"])
def test_the_last_row_of_tiles_is_whole(tmp_path, cache, compression):
    pixels = tissue_pixels(0, 700, 600)
    path = write_pyramid(tmp_path / "a.tif", pixels, 1, compression=compression)
    assert np.array_equal(pixels_of(path, cache).rectangle((0, 0), 700, 600), pixels)


def test_a_strip_tiff_gives_the_same_result_as_a_png_and_each_is_decoded_once(own_cohort, tmp_path, cache):
    detector = write_detector(tmp_path / "dark", DARKNESS)
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns1.png,masks/s1.png,1\ns2.png,clean,1")
    before = cleanslide.run(dataset=own_cohort, detector=detector, out=tmp_path / "a", workers=1).results[0]
    decoded = {file: file.stat().st_mtime_ns for file in cache.root.glob("decoded/*/pixels.npy")}
    tifffile.imwrite(own_cohort / "s1.tif", np.asarray(Image.open(own_cohort / "s1.png")), rowsperstrip=16)
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns1.tif,masks/s1.png,1\ns2.png,clean,1")
    for stage in ("tissue", "layout", "maps", "counts"):
        shutil.rmtree(cache.root / stage)
    after = cleanslide.run(dataset=own_cohort, detector=detector, out=tmp_path / "b", workers=1).results[0]
    assert after.slides == before.slides
    assert [file.stat().st_mtime_ns == written for file, written in decoded.items()] == [True, True]


def test_every_real_slide_and_image_is_read_or_refused_for_what_it_is(samples, tmp_path):
    files = [
        file
        for folder in ("slides", "tissue", "thumbnails", "artifacts")
        for file in sorted((samples / folder).rglob("*.*"))
    ]
    (tmp_path / "slides.csv").write_text("slide,mpp\n" + "".join(f"{file},1\n" for file in files))
    found = cleanslide.inspect(tmp_path, out=tmp_path / "out", workers=1)
    (problem,) = found.problems
    assert "webp.tiff: OpenSlide cannot read it: Unsupported TIFF compression" in problem
    tissue = {slide.name: slide.measures.tissue_mm2 for slide in found.slides if slide.measures}
    assert len(tissue) == len(files) - 1
    assert tissue["CMU-1-Small-Region"] == pytest.approx(tissue["CMU-1-Small-Region.jpeg"], rel=0.02)
    assert tissue["0-0_GTEX-1117F_Adipose-Subcutaneous"] < 0.01 < 2 < tissue["histoprep_slide"]


def test_a_whole_slide_map_lands_on_the_scan_bounds(bounded, tmp_path):
    (tmp_path / "slides.csv").write_text("slide,annotation\na.scn,clean")
    code = "class Detector:\n def score_slide(self, x, seed): return np.arange(x.size // 3).reshape(x.shape[:2])"
    report = cleanslide.run(
        dataset=tmp_path, detector=write_detector(tmp_path / "whole", code, "mpp = 8"), out=tmp_path / "out"
    )
    found = report.maps()["a"][WITHIN]
    assert np.array_equal(found, np.arange(found.size).reshape(found.shape))
