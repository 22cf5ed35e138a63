from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import measure, morphology, segmentation

from cleanslide.data.datasets.card import Card
from cleanslide.data.phantom.histology import _as_xml
from cleanslide.data.slides.slide import Slide
from cleanslide.data.tissue import brightness_mask
from cleanslide.errors import BadInput
from cleanslide.tumor.patches.classes import Lesions, candidates, read_lesions
from cleanslide.tumor.patches.macenko import CUSTOMARY, normalised, stains_of
from cleanslide.tumor.patches.sampling import spread
from nodes import as_sets, box_by_box

SIZE = 97_792, 221_184
SLIDE = Slide(Path("slide.tif"), None, (SIZE,), (1.0,), 0.25, 0, SIZE)


def square(left, top, side):
    return np.array([[left, top], [left + side, top], [left + side, top + side], [left, top + side]], float)


def lesions_of(tmp_path, *outlines):
    _as_xml(list(outlines)).write(tmp_path / "a.xml")
    return read_lesions(tmp_path / "a.xml", SLIDE, Card())


@given(st.integers(0, 10**6), st.booleans())
def test_classes_equal_those_of_intersecting_box_by_box(seed, on_the_grid):
    rng = np.random.default_rng(seed)
    rings = rng.uniform(-40, 300, (3, 5, 2))
    rings = rings // 8 * 8 if on_the_grid else rings
    shapes = shapely.make_valid(shapely.polygons(rings), method="structure", keep_collapsed=False)
    tumor, tissue = shapely.union_all(shapes[:2]).difference(shapes[2].buffer(-10)), rng.random((7, 9)) < 0.8
    if tumor.area:
        found = candidates(Lesions(tumor), tissue, (0, 0, 300, 250), 32)
        assert as_sets(found) == box_by_box(tumor, tissue, (300, 250), 32)


def test_a_tall_lesion_has_no_seam_and_scan_bounds_shift_the_tissue():
    tumor, tissue = shapely.Polygon([(3, 5), (90, 40), (60, 4400), (11, 4300)]), np.ones((1, 1), bool)
    found = candidates(Lesions(tumor), tissue, (0, 0, 128, 4500), 32)
    assert as_sets(found) == box_by_box(tumor, tissue, (128, 4500), 32)
    normal = candidates(Lesions(), np.array([[False, True]]), (100, 30, 128, 40), 32)
    assert as_sets(normal) == {0: {(160, 32), (192, 32)}}


def test_exclusions_are_cut_out_overlaps_count_once_and_crossed_rings_are_mended(tmp_path):
    bow_tie = np.array([[1000, 0], [1100, 100], [1100, 0], [1000, 100]], float)
    groups = ("_0", square(0, 0, 100)), ("_1", square(50, 0, 100)), ("_2", square(10, 10, 20)), ("Tumor", bow_tie)
    assert lesions_of(tmp_path, *groups).tumor.area == 15_000 - 400 + 5000
    assert lesions_of(tmp_path, ("metastases", square(0, 0, 100)), ("normal", square(9, 9, 50))).tumor.area == 7500
    assert lesions_of(tmp_path, ("None", square(0, 0, 100))).tumor.area == 10_000


def test_no_patch_touches_a_shape_of_another_class(tmp_path):
    lesions = lesions_of(tmp_path, ("Tumour", square(0, 0, 64)), ("ITC?", square(70, 10, 4)))
    found = as_sets(candidates(lesions, np.ones((1, 1), bool), (0, 0, 128, 32), 32))
    assert found == {1: {(96, 0)}, 2: set(), 3: {(0, 0), (16, 0), (32, 0)}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<ASAP_Annotations><Annotations>", "not valid XML"),
        ("<ASAP_Annotations/>", "outlines no tumour"),
        ("", "not valid XML"),
    ],
)
def test_a_broken_or_empty_annotation_is_never_a_normal_slide(tmp_path, content, cause):
    (tmp_path / "a.xml").write_text(content)
    with pytest.raises(BadInput, match=rf"a\.xml: {cause}"):
        read_lesions(tmp_path / "a.xml", SLIDE, Card())


@pytest.mark.parametrize("name", ["tumor_009", "tumor_085"])
def test_real_annotations_have_the_area_that_opencv_fills(samples, name):
    from xml.etree import ElementTree

    import cv2

    path, filled = samples / f"annotations/camelyon16_asap/{name}.xml", 0
    rings = [
        np.array([[float(point.get(axis)) for axis in "XY"] for point in shape.iter("Coordinate")])
        for shape in ElementTree.parse(path).iter("Annotation")
    ]
    for ring in rings:
        points = np.round(ring - ring.min(axis=0)).astype(np.int32) // 2
        mask = cv2.fillPoly(np.zeros(points.max(axis=0)[::-1] + 1, np.uint8), [points], 1)
        filled += 4 * cv2.countNonZero(mask) - shapely.LineString(ring).length  # Less its edge's outer half.
    lesions = read_lesions(path, SLIDE, Card())
    assert lesions.tumor.area == pytest.approx(filled, rel=0.002)
    found = candidates(lesions, np.ones((1, 1), bool), (0, 0, *SIZE), 224)
    assert len(found[3]) * 112**2 == pytest.approx(filled, rel=0.03)


@given(st.integers(0, 300), st.lists(st.integers(0, 60), max_size=8))
def test_a_target_is_met_as_evenly_as_the_slides_allow(target, sizes):
    room = {f"s{number}": size for number, size in enumerate(sizes)}
    parts = spread(target, room)
    assert sum(parts.values()) == min(target, sum(sizes))
    assert all(parts[name] == room[name] or max(parts.values()) - 1 <= parts[name] < room[name] for name in room)
    assert parts == spread(target, dict(reversed(room.items())))


def test_macenko_agrees_with_torchstain_on_real_patches(samples):
    from torchstain.base.normalizers import MacenkoNormalizer

    patches = [np.asarray(Image.open(file).convert("RGB")) for file in sorted(samples.glob("camelyon16_patches/*/*"))]
    theirs, gaps = MacenkoNormalizer(backend="numpy"), []
    for reference in (CUSTOMARY, stains_of(patches[-1])):
        for patch in patches[::4]:
            if (ours := normalised(patch, reference)) is not None:
                gaps.append(np.abs(ours - theirs.normalize(patch, stains=False)[0].astype(int)).mean())
        theirs.fit(patches[-1])
    assert (len(gaps) > 40, max(gaps) < 0.5) == (True, True)


@pytest.mark.parametrize("colour", [(255, 255, 255), (243, 241, 244), (0, 0, 0), (150, 90, 160), (90, 90, 90)])
def test_a_blank_patch_is_not_normalised(colour):
    patch = np.full((64, 64, 3), colour, np.uint8)
    assert normalised(patch, CUSTOMARY) is None
    patch[0, :8] = 60, 40, 120
    assert normalised(patch, CUSTOMARY) is None


@pytest.mark.parametrize("seed", range(4))
def test_brightness_equals_its_steps_in_scikit_image(seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(300, 512)), 3 + 2 * seed)
    grey = np.where(noise > 0.4 * noise.std(), 179, 180).astype(np.uint8)
    grey[100:130, 100:300], grey[110:116, 110:290] = 200, 0  # Too long and thin.
    mask = segmentation.clear_border(morphology.remove_small_objects(grey < 180, max_size=99))
    mask = np.pad(morphology.remove_small_holes(mask, max_size=99)[5:-5, 5:-5], 5)
    expected = np.zeros_like(mask)
    for blob in measure.regionprops(measure.label(mask)):
        expected[blob.slice] |= blob.image & (blob.area >= 500 and max(blob.image.shape) <= 5 * min(blob.image.shape))
    assert (expected.any(), expected[112, 200]) == (True, False)
    assert np.array_equal(brightness_mask(np.dstack([grey] * 3)), expected)
