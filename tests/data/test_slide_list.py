import pytest

from cleanslide.data.datasets.slide_list import read_slide_list
from cleanslide.errors import BadInput, Problems


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "slides.csv").write_bytes(text.encode(encoding))
    problems = Problems()
    rows = read_slide_list(tmp_path / "slides.csv", tmp_path, problems)
    problems.raise_any()
    return [
        (str(r.slide.relative_to(tmp_path)), r.labelled, r.annotation and r.annotation.name, r.fold, r.mpp)
        for r in rows
    ]


@pytest.mark.parametrize(
    "text",
    [
        "slide,annotation,fold,mpp\nin/é 1.svs,clean,F1,0.5\nb.svs,b.png,F1,\nc.svs,,,\n",
        "\ufeffslide;annotation;fold;mpp\r\nin/é 1.svs;clean;F1;0,5\r\nb.svs;b.png;F1;\r\nc.svs;;;\r\n",
        "Slide\tAnnotation\tFOLD\tMPP\nin\\é 1.svs\tClean\tF1\t.5\nb.svs\tb.png\tf1\t\nc.svs",
        "Our cohort, 2026,,\n\nslide, annotation, fold, mpp\n,,,\n"
        ' "in/é 1.svs", CLEAN , F1, "0,5"\n\nb.svs,b.png,F1\nc.svs\n',
        "sep=;\nmpp;remarks;slide;fold;annotation;;\n5e-1;a, b;in/é 1.svs;F1;clean;;\n;;b.svs;F1;b.png\n;;c.svs\n",
        "slide,annotation,fold,mpp\rin/é 1.svs,clean,F1,0.5\rb.svs,b.png,F1,\rslide,annotation,fold,mpp\rc.svs,,,\r",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [
        ("in/é 1.svs", True, None, "F1", 0.5),
        ("b.svs", True, "b.png", "F1", None),
        ("c.svs", False, None, "", None),
    ]


def test_a_spreadsheets_1_point_0_is_fold_1(tmp_path):
    assert [row[3] for row in read(tmp_path, "slide,fold\na,1.0\nb,1\nc,10\n")] == ["1", "1", "10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with a column 'slide'"),
        ("slide,mpp\n", "lists no slides"),
        ("slide,case_id\na,1\n", "'case_id' meant to be 'case'"),
        ("slide,annotations\na,clean\n", "'annotations' meant to be 'annotation'"),
        ("slide,mpp,MPP\na,1,2\n", "two columns"),
        ("slide,mpp\na,0,5\n", "line 2: more cells"),
        ("slide,mpp\na,20x\n", "line 2: mpp is '20x'"),
        ("slide,mpp\na,nan\n", "mpp is 'nan'"),
        ("slide,mpp\na,0\n", "mpp is '0'"),
        ("slide,Patient ID\na,1\n", "'patient id' meant to be 'case'"),
        ('slide,notes\na,\nb,"thick section\nc,\n', "line 3: a quote is not closed"),
        ("slide,mpp\n,1\n", "'slide' is empty"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"slides\.csv: not UTF-8"):
        read(tmp_path, "slide\né.svs\n", "cp1252")
