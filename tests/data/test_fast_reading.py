"""The quick ways of reading are held to the libraries that they stand in for."""

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cleanslide.data.slides.resampling import BILINEAR, LANCZOS, resized
from cleanslide.data.slides.tiff_tiles import tiled_level
from cleanslide.errors import BadInput
from makers import pixels_of, tissue_pixels, write_pyramid


@given(seed=st.integers(0, 10**6), step=st.sampled_from([0.5, 0.99, 1.01, 2, 3.97]), sharp=st.booleans())
def test_resampling_gives_pillows_pixels(seed, step, sharp):
    rng = np.random.default_rng(seed)
    size, start = rng.integers(1, 40, 2), rng.uniform(0, 9, 2) * rng.integers(2)
    box = *start.tolist(), *(start + size * step).tolist()
    shape = np.ceil(box[:1:-1]).astype(int) + rng.integers(0, 9, 2)
    pixels = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
    ours, theirs = (LANCZOS, Image.Resampling.LANCZOS) if sharp else (BILINEAR, Image.Resampling.BILINEAR)
    # In one call, newer Pillows choose which pass comes first.
    across = Image.fromarray(pixels).resize((size[0], len(pixels)), theirs, (box[0], 0, box[2], len(pixels)))
    expected = across.resize(size.tolist(), theirs, (0, box[1], size[0], box[3]))
    assert np.array_equal(resized(pixels, size.tolist(), ours, box), expected)


def gaps_to_openslide(path, level):
    with openslide.OpenSlide(path) as slide:
        size, downsample = slide.level_dimensions[level], slide.level_downsamples[level]
        tiles, rng = tiled_level(path, size), np.random.default_rng(0)
        for _ in range(12):
            sides = rng.integers(1, np.minimum(size, 600) - 2).tolist()
            x, y = np.round(rng.integers(np.subtract(size, sides) - 1) * downsample).astype(int).tolist()
            theirs = slide.read_region((x, y), level, sides).convert("RGB")
            yield np.abs(np.subtract(tiles.read(x / downsample, y / downsample, *sides), theirs, dtype=int))


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "CMU-1-Small-Region.jpeg.tiff"])
def test_a_real_slides_tiles_are_openslides_exactly(samples, name):
    assert max(gap.max() for gap in gaps_to_openslide(samples / "slides" / name, 0)) == 0


def test_a_level_that_is_no_whole_fraction_is_blended_as_openslide_blends_it(tmp_path):
    path = write_pyramid(tmp_path / "a.tiff", tissue_pixels(0, 3001, 2403), 0.25, (1, 4), "jpeg")
    assert max(gap.max() for gap in gaps_to_openslide(path, 0)) == 0
    gaps = np.concatenate([gap.ravel() for gap in gaps_to_openslide(path, 1)])
    assert (gaps.mean() < 0.6, np.quantile(gaps, 0.999) <= 2) == (True, True)


@pytest.mark.parametrize("damage", [b"\xff\xd9" * 40, b"\xff\xd8" * 40])
def test_a_damaged_tile_is_an_error_and_not_grey(tmp_path, cache, damage):
    path = write_pyramid(tmp_path / "a.tiff", tissue_pixels(0, 1024, 1024), 1, compression="jpeg")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[6] + tiff.pages[0].databytecounts[6] // 2)
        file.write(damage)
    with pytest.raises(BadInput, match=r"a\.tiff: cannot read level 0"):
        pixels_of(path, cache).square((0, 0), 1024)
