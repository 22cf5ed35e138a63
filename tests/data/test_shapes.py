import json
import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shapely import box

from cleanslide.data.annotations.outlines import read_outlines
from cleanslide.data.annotations.truth import read_truth
from cleanslide.data.datasets.card import AIRAQC_COLOURS, Card
from cleanslide.data.slides.grid import cells_under
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput
from scanners import corners, write_asap, write_qupath


def slide_of(width, height, mpp=1.0):
    return Slide(Path("a.svs"), "aperio", ((width, height),), (1.0,), mpp, 0, (round(width * mpp), round(height * mpp)))


SLIDE = slide_of(1600, 1200, 0.5)


def areas(path, slide=SLIDE, **card):
    found = {}
    for name, area in read_outlines(path, slide, Card(**card).with_any_name()).outlines:
        found[name] = found.get(name, 0) + area.area
    return found


def test_masks_asap_and_qupath_give_one_truth(tmp_path, cache):
    ring, hole, island = (100, 90, 900, 801), (301, 250, 700, 603), (420, 380, 560, 500)
    dots, hairline = [(1000, 100, 1203, 307), (1300, 700, 1504, 1200)], (1009, 900, 1010, 1100)
    picture = np.zeros((1200, 1600, 3), np.uint8)
    for name, (left, top, right, bottom) in [
        *(("focus", ring), (None, hole), ("focus", island)),
        *(("pen", dots[0]), ("pen", dots[1]), ("fold", hairline)),
    ]:
        picture[top:bottom, left:right] = AIRAQC_COLOURS.get(name, 0)
    Image.fromarray(picture).save(tmp_path / "a.png")
    Image.fromarray(picture).quantize().save(tmp_path / "palette.png")
    groups = [("Focus", ring), ("Exclusion", hole), ("Focus", island), ("pen", dots[0]), ("pen", dots[1])]
    write_asap(tmp_path / "a.XML", [(name, corners(*each)) for name, each in [*groups, ("fold", hairline)]], mark=",")
    blurred = shapely.MultiPolygon([box(*ring) - box(*hole), box(*island)])
    inked = shapely.MultiPolygon([box(*each) for each in dots])
    write_qupath(tmp_path / "a.geojson", [("Pen", inked), ("Focus", blurred), ("Fold", box(*hairline))])

    names = "a.png", "palette.png", "a.XML", "a.geojson"
    first, *others = (read_truth(SLIDE, tmp_path / name, None, Card(), cache) for name in names)
    assert [first.classes[first.labels()[y // 16, x // 16]] for x, y in ((200, 200), (350, 300), (500, 450))] == [
        "focus",
        "unannotated",
        "focus",
    ]
    for other in others:
        assert other.classes == first.classes
        assert np.array_equal(other.labels(), first.labels())
        assert np.array_equal(other.touched(), first.touched())
        assert other.entry.facts["annotated_share"] == pytest.approx(picture.any(axis=2).mean())


@given(st.integers(0, 10**6))
def test_cells_equal_shapelys_reading_of_each_cell(seed):
    rng, slide = np.random.default_rng(seed), slide_of(403, 305, 0.5)
    area = shapely.make_valid(shapely.Polygon(rng.uniform(-30, 430, (rng.integers(3, 12), 2))), method="structure")
    where, inside, reached = cells_under(area, slide)
    found = np.zeros((2, *slide.grid), bool)
    found[0][where], found[1][where] = inside, reached
    y, x = np.indices(slide.grid)
    across, down = 8 * 403 / 202, 8 * 305 / 152
    assert np.array_equal(found[0], shapely.contains_xy(area, (x + 0.5) * across, (y + 0.5) * down))
    cells = shapely.box(x * across, y * down, (x + 1) * across, (y + 1) * down)
    assert np.array_equal(found[1], shapely.area(shapely.intersection(cells, area)) > 0)


def test_nested_groups_take_the_class_that_is_known_and_their_exclusions_cut_only_them(tmp_path):
    shapes = [
        ("blue", corners(0, 0, 100, 100)),
        ("fold", corners(0, 50, 200, 150)),
        ("dust", corners(500, 500, 510, 510)),
        ("holes", corners(50, 60, 150, 70)),
    ]
    parents = {"blue": "Pen", "Pen": "all", "fold": "all", "dust": "all", "holes": "fold", "all": "all"}
    assert areas(write_asap(tmp_path / "a.xml", shapes, parents)) == {"pen": 10_000, "fold": 19_000, "dust": 100}


def test_a_card_names_its_groups_and_the_rest_are_listed(tmp_path):
    shapes = [(name, corners(0, top, 10, top + 10)) for name, top in (("Marker", 0), ("ink", 20), ("dust", 40))]
    path, classes = write_asap(tmp_path / "a.xml", shapes), {"pen": {"names": ["marker", "INK"]}}
    assert areas(path, classes=classes) == {"pen": 200, "other": 100}
    assert "no class claims the shapes dust" in read_outlines(path, SLIDE, Card(classes=classes)).remarks[0]


def test_what_is_skipped_is_reported(tmp_path):
    shapes = [
        ("fold", corners(0, 0, 10, 10), "Rectangle"),
        ("fold", [(5, 5)], "Dot"),
        ("fold", corners(0, 0, 90, 90), "PointSet"),
        ("fold", [(0, 0), (9, 9)], "Measurement"),
        ("Tissue", corners(0, 0, 900, 900)),
    ]
    found = read_outlines(write_asap(tmp_path / "a.xml", shapes), SLIDE, Card())
    assert [(name, area.area) for name, area in found.outlines] == [("fold", 100)]
    assert found.remarks == ["skipped shapes: 1 in 'tissue', 3 with no area"]


def test_qupaths_names_stars_derived_classes_and_cells(tmp_path):
    shapes = [
        ("Pen: Blue", box(0, 0, 10, 10)),
        (None, box(20, 0, 40, 10), {"name": "Fold"}),
        ("Ignore*", box(50, 0, 80, 10)),
        (None, box(100, 0, 140, 10), {"classification": {"names": ["Focus", "Mild"]}}),
        ("Tumor", box(200, 0, 210, 10), {"objectType": "cell"}),
        (None, box(300, 0, 350, 10)),
        ("Tissue: Bubble", box(400, 0, 470, 10)),
        ("Hole: Small", box(460, 0, 470, 10)),
        ("Fold: Hole", box(400, 0, 470, 5)),
    ]
    expected = {"pen": 100, "fold": 200, "ignore": 300, "focus": 400, "other": 500, "bubble": 600}
    assert areas(write_qupath(tmp_path / "a.json", shapes)) == expected


def test_a_small_shape_lies_on_a_large_one_whatever_the_order(tmp_path, cache):
    shapes = [("pen", box(160, 160, 320, 320)), ("focus", box(0, 0, 800, 800))]
    for number, ordered in enumerate((shapes, shapes[::-1])):
        truth = read_truth(SLIDE, write_qupath(tmp_path / f"{number}.json", ordered), None, Card(), cache)
        assert np.bincount(truth.labels().ravel())[1:].tolist() == [2400, 100]


def test_an_outline_that_crosses_itself_keeps_all_that_it_goes_around(tmp_path):
    bow = [(0, 0), (100, 100), (100, 0), (0, 100)]
    loop = [(0, 0), (60, 0), (60, 60), (20, 60), (20, 20), (100, 20), (100, 100), (0, 100)]
    assert areas(write_asap(tmp_path / "a.xml", [("fold", bow)])) == {"fold": 5000}
    assert areas(write_asap(tmp_path / "b.xml", [("fold", loop)])) == {"fold": 9200}


def test_the_annotators_tissue_may_be_shapes(tmp_path, cache):
    path = write_qupath(tmp_path / "a.json", [("Tissue", box(0, 0, 320, 160)), ("Fold", box(0, 0, 800, 800))])
    assert read_truth(SLIDE, None, path, Card(), cache).tissue().sum() == 200


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", "<Annotations><Region/></Annotations>", "not ASAP's"),
        ("a.xml", "<ASAP_Annotations><Annot", "not valid XML"),
        ("a.xml", '<ASAP_Annotations><Annotation><Coordinate X="1"/></Annotation></ASAP_Annotations>', "shape 1 has"),
        ("a.json", "", "not valid JSON"),
        ("a.json", '{"shapes": []}', "not GeoJSON"),
        ("a.json", '[{"type": "Feature", "geometry": {"type": "Polygon"}}]', "shape 1 is not valid"),
        ("a.json", '{"type": "Polygon", "coordinates": [[[0, 0], [1e99, 0], [5, 5]]]}', "not a place on a slide"),
        ("a.json", [("Fold", shapely.Point(5, 5))], "only dots"),
        ("a.json", [("Fold", box(1500, 0, 6000, 900))], "mostly outside the 1600 x 1200 px"),
        ("a.json", [(None, box(0, 0, 900, 900)), ("Fold", box(5, 5, 9, 9))], "lies around classified ones"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(tmp_path, name, content, cause):
    path = tmp_path / name
    path.write_text(content) if isinstance(content, str) else write_qupath(path, content)
    with pytest.raises(BadInput, match=f"{name}: .*{cause}"):
        areas(path)


def test_every_real_annotation_has_the_area_of_its_rings_or_is_refused_for_having_none(samples):
    """The expected areas come from the raw coordinates, by the shoelace formula."""

    def shoelace(points):
        x, y = np.array(points, float).T
        return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2

    def raw_area(path):
        text = path.read_text()
        if path.suffix == ".xml":
            shapes = re.findall(r'Type="(\w+)" PartOfGroup="(\w+)"(.*?)</Annotation>', text, re.S)
            drawn = [b for kind, group, b in shapes if kind not in ("Dot", "PointSet") and group not in skipped]
            return sum(shoelace(re.findall(r'X="(.*?)" Y="(.*?)"', body)) for body in drawn)
        total, content = 0, json.loads(text)
        for geometry in (each["geometry"] for each in (content if isinstance(content, list) else [content])):
            parts = {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}
            total += sum(shoelace(o) - sum(map(shoelace, holes)) for o, *holes in parts.get(geometry["type"], []))
        return total

    skipped, paths = ("tissue", "background"), sorted((samples / "annotations").glob("*/*"))
    assert len(paths) >= 22
    for path in paths:
        if expected := raw_area(path):
            assert sum(areas(path, slide_of(250_000, 250_000, 0.1)).values()) == pytest.approx(expected, rel=2e-3), path
        else:
            with pytest.raises(BadInput, match="only dots, lines"):
                areas(path, slide_of(250_000, 250_000, 0.1))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, name) for name in ("debris", "blue ink", "artefact 2", "tumor: blur", "tissue damage")),
        *((name, "fold") for name in ("folds", "tissue fold", "fold_2")),
        *((name, "focus") for name in ("out-of-focus", "not in focus")),
        ("free-floating debris", "debris"),
        *((name, None) for name in ("tumor", "stroma", "immune cells", "adenocarcinoma", "no artifact", "in focus")),
        *(
            (name, "other")
            for name in ("pink", "scaffold", "class 1", "tumor focus", "hair follicle", "missing tissue")
        ),
    ],
)
def test_with_no_card_a_shape_is_an_artifact_only_if_its_name_says_so(tmp_path, name, kind):
    geometry = {"type": "Polygon", "coordinates": [[[0, 0], [80, 0], [80, 80], [0, 0]]]}
    feature = {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name.title()}}}
    (path := tmp_path / "a.geojson").write_text(json.dumps([feature]))
    assert [found for found, _ in read_outlines(path, SLIDE, Card()).outlines] == ([kind] if kind else [])
    assert [found for found, _ in read_outlines(path, SLIDE, Card().with_any_name()).outlines] == [name]
