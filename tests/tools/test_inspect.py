import csv

import pytest
from shapely import box

import cleanslide
from browser import pictures_show, texts
from cleanslide.errors import BadInput
from makers import cli
from scanners import write_qupath


def drafted(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    draft = cleanslide.inspect(folder)
    with draft.path.open(encoding="utf-8-sig") as file:
        rows = {row.pop("slide"): {key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)}
    return rows, " ".join(draft.notes)


def test_a_draft_matches_names_and_leaves_the_rest_unlabelled(tmp_path):
    tcga = "TCGA-49-4514-01Z-00-DX1.9c30"
    rows, notes = drafted(
        tmp_path,
        *("a.1.svs", "a.1.xml", "a.2.svs", "A.2_Mask.PNG", "a.2_tissue_mask.png", "a.10.svs", "lost.geojson"),
        *(f"scans/{tcga}.svs", f"Annotations/{tcga}.png", f"mask_qc/{tcga}.svs_mask.png"),
        *("b.png", "b_2.png", "b.png.geojson", "gone_mask.png", "._b.png"),
        *("image/c.png", "manual_artifact/c.png", "manual_tissue/c.png"),
        *("d.mrxs", "d/Data0000.jpg", "d.jpg", "histoqc/d.mrxs/d.mrxs_mask_use.png", "histoqc/d.mrxs/d.mrxs_thumb.png"),
        *("e.ndpi", "e.xml", "e.geojson", "=1+1, é.svs", "artifact slides/f.tif"),
        *(
            "g.svs",
            "predictions/g.png",
            "tissue_seg/g.png",
            "tis_det_mask/g.svs_MASK.png",
            "g_label.png",
            "tumor/g.xml",
        ),
        *("artifacts/h.tif", "artifacts/h.xml"),
    )
    assert rows == {
        "./=1+1, é.svs": {},
        "a.1.svs": {"annotation": "a.1.xml"},
        "a.10.svs": {},
        "a.2.svs": {"annotation": "A.2_Mask.PNG", "tissue": "a.2_tissue_mask.png"},
        "artifact slides/f.tif": {},
        "b.png": {"annotation": "b.png.geojson"},
        "b_2.png": {},
        "d.mrxs": {},
        "e.ndpi": {},
        "g.svs": {},
        "artifacts/h.tif": {"annotation": "artifacts/h.xml"},
        "image/c.png": {"annotation": "manual_artifact/c.png", "tissue": "manual_tissue/c.png"},
        f"scans/{tcga}.svs": {
            "annotation": f"Annotations/{tcga}.png",
            "grandqc": f"mask_qc/{tcga}.svs_mask.png",
            "case": "TCGA-49-4514",
        },
    }
    assert "e.ndpi could have e.geojson or e.xml as its annotation" in notes
    assert "lost.geojson" in notes


def test_slides_of_one_name_take_the_annotation_that_lies_nearest(tmp_path):
    rows, _ = drafted(tmp_path, "p1/he.svs", "p1/he.xml", "p2/he.svs", "p3/he.svs", "labels/p3/he.xml", "he.json")
    assert [row.get("annotation") for row in rows.values()] == ["p1/he.xml", None, "labels/p3/he.xml"]


def test_a_list_is_never_written_over_and_a_folder_without_slides_is_refused(tmp_path):
    with pytest.raises(BadInput, match="nor any slide"):
        cleanslide.inspect(tmp_path)
    (tmp_path / "Slides.CSV").write_text("slide\na.svs")
    assert "a.svs is not there" in cleanslide.inspect(tmp_path, out=tmp_path / "out").problems[0]
    assert not (tmp_path / "slides.csv").exists() or (tmp_path / "slides.csv").samefile(tmp_path / "Slides.CSV")


def test_a_report_has_each_slides_figures_and_every_problem(own_cohort, tmp_path, browser):
    # Glass reaches to x = 160.
    write_qupath(own_cohort / "a.json", [("<b>Ink", box(80, 0, 400, 200))])
    write_qupath(own_cohort / "b.json", [("pen", box(0, 0, 100, 800))])
    (own_cohort / "s4.png").write_bytes(b"no image")
    lines = [
        "s0.png;a.json;1",
        "s1.png;b.json;1",
        "s2.png;;0,5",
        "s3.png;gone.png;1",
        "s4.png;clean;1",
        "s5.png;clean;",
    ]
    (own_cohort / "slides.csv").write_text("\r\n".join(["\ufeffsep=;", "Slide;Annotation;MPP", *lines, ";;"]))
    found = cleanslide.inspect(own_cohort, out=tmp_path / "out", workers=1)
    first, on_glass, unlabelled, unread, *_ = found.slides
    fold = first.measures.classes["<b>ink"]
    assert (fold.mm2, fold.outside) == (pytest.approx(0.064), pytest.approx(0.25, abs=0.03))
    assert (first.measures.mpp_source, first.measures.level, first.measures.windows) == ("the list", 0, 4)
    assert first.measures.tissue_mm2 == pytest.approx((2.048 - 0.16) * 1.536, rel=0.05)
    assert on_glass.notes == ["The annotation misses all scored tissue."]
    assert (unlabelled.measures.label, unlabelled.measures.mpp, unread.measures.label) == (
        "not labelled",
        0.5,
        "unread",
    )
    for problem, cause in zip(found.problems, ("gone.png is not there", "s4.png: not a", "no pixel size"), strict=True):
        assert cause in problem

    browser.get(found.page.as_uri())
    assert pictures_show(browser)
    assert texts(browser, "body > .problem") == found.problems
    assert "<b>ink" in texts(browser, "td")
    done = cli("inspect", own_cohort, "--out", tmp_path / "out")
    assert (done.returncode, done.stderr.count("error: ")) == (2, 3)
    assert "<b>ink 0.064 (25%)" in done.stdout
