import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from cleanslide.errors import BadInput
from deep_zoom import block_of, deep_zoom_files, write_zip
from makers import pixels_of, tissue_pixels

PIXELS = tissue_pixels(0, 1300, 900)
FILES = deep_zoom_files(PIXELS)


def zipped(path, names, **changed):
    return write_zip(path, {name: FILES[name] for name in ("HE.dzi", *names)} | changed)


@pytest.mark.parametrize(
    ("columns", "rows"), [(range(6), range(4)), (range(2, 6), range(1, 3)), (range(3), range(3, 4))]
)
def test_a_block_of_tiles_is_read_as_that_part_of_the_image(tmp_path, cache, columns, rows):
    pixels = pixels_of(zipped(tmp_path / "a.zip", names := block_of(11, columns, rows)), cache, mpp=1)
    expected = PIXELS[254 * rows.start : 254 * rows.stop, 254 * columns.start : 254 * columns.stop]
    assert pixels.slide.levels == (expected.shape[1::-1],)
    read = pixels.rectangle((0, 0), *pixels.slide.size_px)
    assert np.abs(read - expected.astype(int)).max() < 12  # A shift by one pixel gives over 40.
    last = np.asarray(Image.open(io.BytesIO(FILES[names[-1]])))[1:255, 1:255]
    assert np.array_equal(read[254 * (len(rows) - 1) :, 254 * (len(columns) - 1) :], last)


def test_a_whole_pyramid_is_read_at_the_level_that_fits_and_its_identity_is_that_of_its_tiles(tmp_path, cache):
    whole = pixels_of(write_zip(tmp_path / "a.szi", {f"a/{name}": x for name, x in FILES.items()}), cache, mpp=0.5)
    assert (whole.slide.level, whole.slide.downsamples) == (1, (1, 2, 4, 8))
    assert np.abs(whole.rectangle((0, 0), 650, 450) - np.asarray(Image.fromarray(PIXELS).reduce(2), int)).max() < 12
    other = pixels_of(write_zip(tmp_path / "b.zip", dict(reversed(FILES.items())), zipfile.ZIP_STORED), cache, mpp=0.5)
    assert (other.identity == whole.identity, other.source.digest == whole.source.digest) == (True, False)


@pytest.mark.parametrize(
    ("names", "changed", "cause"),
    [
        (block_of(11, range(2), range(2))[1:], {}, "not a whole rectangle"),
        ([], {}, "no JPEG tiles"),
        (block_of(11, [0], [0]), {"HE.dzi": "<Image"}, "unclosed token"),
        (block_of(11, [0], [0]), {"HE.dzi": "<Image/>"}, "no usable size"),
        (block_of(11, [0], [0]), {"more.dzi": ""}, "2 .dzi files"),
        (
            block_of(11, [0], [0]),
            {"HE_files/11/0_0.jpeg": FILES["HE_files/11/5_3.jpeg"]},
            "not what its .dzi file says",
        ),
        (block_of(11, [0], [0]), {"HE_files/11/0_0.jpeg": FILES["HE_files/11/0_0.jpeg"][:900]}, "Premature end"),
    ],
)
def test_a_broken_zip_is_named_with_its_fault(tmp_path, cache, names, changed, cause):
    with pytest.raises(BadInput, match=rf"a\.zip: cannot be read as a zip of Deep Zoom tiles: .*{cause}"):
        pixels_of(zipped(tmp_path / "a.zip", names, **changed), cache, mpp=1).square((0, 0), 64)
