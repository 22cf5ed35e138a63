import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from cleanslide.data.slides.slide import describe_slide
from cleanslide.errors import BadInput
from makers import pixels_of, tissue_pixels, write_pyramid

PIXELS = tissue_pixels(0, 1500, 1300)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
def test_a_tiled_slide_at_10x_gives_its_own_pixels(tmp_path, cache, compression):
    pixels = pixels_of(write_pyramid(tmp_path / "a.tiff", PIXELS, 1.0, compression=compression), cache)
    assert np.array_equal(pixels.square((476, 276), 1024), PIXELS[276:, 476:])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_plain_image_gives_its_own_pixels_and_white_beyond_them(tmp_path, cache, suffix):
    Image.fromarray(PIXELS).save(tmp_path / f"a{suffix}")
    square = pixels_of(tmp_path / f"a{suffix}", cache, mpp=1).square((1000, 504), 1024)
    assert np.array_equal(square[:796, :500], PIXELS[504:, 1000:])
    assert (square[796:] == 255).all()
    assert (square[:, 500:] == 255).all()


@pytest.mark.parametrize(("mpp", "kernel"), [(0.4942, "LANCZOS"), (0.83, "LANCZOS"), (2.0, "BILINEAR")])
def test_resampling_equals_resizing_the_whole_image_and_has_no_seams(tmp_path, cache, mpp, kernel):
    pixels = pixels_of(write_pyramid(tmp_path / "a.tiff", PIXELS, mpp), cache)
    assert pixels.slide.size_px == (round(1500 * mpp), round(1300 * mpp))
    whole = np.asarray(Image.fromarray(PIXELS).resize(pixels.slide.size_px, Image.Resampling[kernel]))
    square = pixels.square((8, 16), 600)
    assert np.abs(square.astype(int) - whole[16:616, 8:608]).max() <= 1
    assert np.array_equal(pixels.square((352, 360), 256), square[344:, 344:])


@pytest.mark.parametrize(
    ("mpp", "choice", "level", "width"),
    [(0.2527, "exact", 1, 379), (0.5, "exact", 0, 750), (0.5, "nearest", 1, 375), (0.25, "nearest", 1, 375)],
)
def test_the_level_that_is_read(tmp_path, mpp, choice, level, width):
    slide = describe_slide(write_pyramid(tmp_path / "a.tiff", PIXELS, mpp, (1, 4, 16)), None, choice)
    assert (slide.level, slide.size_px[0]) == (level, width)


def test_an_overview_is_the_average_of_the_slide(tmp_path, cache):
    large = np.tile(PIXELS, (2, 2, 1))
    overview = pixels_of(write_pyramid(tmp_path / "a.tiff", large, 1.0), cache).overview((300, 260))
    assert np.abs(overview - large.reshape(260, 10, 300, 10, 3).mean(axis=(1, 3))).max() <= 1


def test_transparent_pixels_are_glass(tmp_path, cache):
    Image.new("RGBA", (64, 64), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (pixels_of(tmp_path / "a.png", cache, mpp=1).square((0, 0), 64) == 255).all()


def test_a_corrupt_tile_is_named_and_the_rest_can_still_be_read(tmp_path, cache):
    path = write_pyramid(tmp_path / "a.tiff", PIXELS, 1.0, compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[14]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 200)
    pixels = pixels_of(path, cache)
    with pytest.raises(BadInput, match=r"a\.tiff: cannot read level 0 near x=512, y=512"):
        pixels.square((512, 512), 256)
    assert np.array_equal(pixels.square((0, 0), 256), PIXELS[:256, :256])


def test_a_cut_off_image_is_named(tmp_path, cache):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:50_000])
    with pytest.raises(BadInput, match=r"a\.png: cannot be read"):
        pixels_of(tmp_path / "a.png", cache, mpp=1).square((0, 0), 8)


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("RGB", {}, "states no pixel size.*'mpp'"),
        ("RGB", {"dpi": (72, 72)}, "states 353 µm/px.*'mpp'"),
        ("RGB", {"dpi": (25400, 50800)}, "not square"),
        ("L", {"dpi": (25400, 25400)}, "greyscale"),
        ("I;16", {"dpi": (25400, 25400)}, "greyscale"),
    ],
)
def test_nothing_is_guessed(tmp_path, mode, options, message):
    Image.new(mode, (64, 64)).save(tmp_path / "a.png", **options)
    with pytest.raises(BadInput, match=message):
        describe_slide(tmp_path / "a.png", None, "exact")


def test_sixteen_bit_colour_keeps_its_high_byte(tmp_path, cache):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS.astype(np.uint16) * 257)
    assert np.array_equal(pixels_of(tmp_path / "a.tif", cache, mpp=1).square((0, 0), 256), PIXELS[:256, :256])


def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b""))
    with pytest.raises(BadInput, match="over the limit of 250 megapixels"):
        describe_slide(tmp_path / "a.png", 1, "exact")


def test_real_slides_give_one_picture_in_every_format(samples, cache):
    svs = pixels_of(samples / "slides/CMU-1-Small-Region.svs", cache)
    assert (svs.slide.mpp, svs.slide.size_px) == (0.499, (1108, 1481))
    tiff = pixels_of(samples / "slides/CMU-1-Small-Region.jpeg.tiff", cache, mpp=0.499)
    assert np.abs(svs.square((80, 400), 1024).astype(int) - tiff.square((80, 400), 1024)).mean() < 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CMU-1-Small-Region.jpeg.tiff", "states 0.00499 µm/px"),
        ("tcga-cr-7395-01a-01-ts1.svs", "states no pixel size"),
        ("dicom_camelyon/multiframe_camelyon_challenge_image.dcm", "states 29 µm/px"),
    ],
)
def test_real_slides_without_a_credible_pixel_size_ask_for_one(samples, name, message):
    with pytest.raises(BadInput, match=message):
        describe_slide(samples / "slides" / name, None, "exact")
