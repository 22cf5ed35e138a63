import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cleanslide.data.datasets.splits import draw_folds
from cleanslide.errors import BadInput
from makers import FOLD_OF, HEIGHT, WIDTH, dataset_at


def relist(folder, *rows, header="slide,annotation,fold,case,mpp"):
    (folder / "slides.csv").write_text("\n".join([header, *rows]))


def test_every_problem_is_listed_at_once(own_cohort, cache):
    (own_cohort / "broken.svs").write_text("not a slide")
    shutil.copy(own_cohort / "s0.png", own_cohort / "copy.png")
    Image.new("L", (100, 100)).save(own_cohort / "square.png")
    relist(
        own_cohort,
        "s0.png,clean,A,p1,1",
        "s1.png,gone.png,B,P1,1",
        "s2.png,clean,A,,",
        "./s0.png,clean,A,,1",
        "copy.png,clean,A,,1",
        "missing.svs,clean,A,,1",
        "broken.svs,clean,A,,1",
        "s3.png,square.png,,,1",
    )
    with pytest.raises(BadInput) as raised:
        dataset_at(own_cohort, cache)
    expected = [
        "gone.png is not there",
        "missing.svs is not there",
        "s0.png is listed twice",
        "case p1 is in folds A, B",
        "line 9: has no fold",
        "s2.png: the file states no pixel size",
        "broken.svs: not a slide",
        "square.png: 100 x 100 has another aspect ratio",
        "copy.png is a copy of s0.png",
    ]
    assert [sum(part in problem for problem in raised.value.problems) for part in expected] == [1] * len(expected)
    assert len(raised.value.problems) == len(expected)


def test_an_unlabelled_slide_is_left_out_and_named(own_cohort, cache):
    relist(own_cohort, "s0.png,clean,,,1", "s1.png,,,,", "s2.png,clean,,,1")
    dataset = dataset_at(own_cohort, cache)
    assert [slide.name for slide in dataset.slides] == ["s0", "s2"]
    assert dataset.notes == ("These slides are not labelled, so they are in no pool or metric: s1.png.",)


def test_slides_with_like_names_stay_distinct(own_cohort, cache):
    names = ["a.1.png", "a.2.png", "x/HE.png", "y/HE.png", "é, a: b.png"]
    for number, name in enumerate(names):
        (own_cohort / name).parent.mkdir(exist_ok=True)
        (own_cohort / f"s{number}.png").rename(own_cohort / name)
    relist(own_cohort, *(f'"{name}",clean,,,1' for name in names))
    found = [slide.name for slide in dataset_at(own_cohort, cache).slides]
    assert found == ["a.1", "a.2", "x_HE.png", "y_HE.png", "é, a: b"]


def test_the_digest_follows_content_and_not_place_or_row_order(cohort, own_cohort, cache):
    header, *rows = (own_cohort / "slides.csv").read_text().splitlines()
    relist(own_cohort, *reversed(rows), header=header)
    original, moved = dataset_at(cohort, cache), dataset_at(own_cohort, cache)
    assert moved.digest == original.digest
    assert [slide.fold for slide in moved.slides] == FOLD_OF
    Image.new("L", (WIDTH, HEIGHT)).save(own_cohort / "masks/s1.png")
    assert dataset_at(own_cohort, cache).digest != original.digest


@pytest.mark.parametrize(
    ("marked", "card", "clean"), [(314, "", True), (315, "", False), (1, "clean_share = 0", False)]
)
def test_a_slide_is_clean_up_to_the_cards_share_of_pixels(own_cohort, cache, marked, card, clean):
    mask = np.zeros((HEIGHT, WIDTH), bool)  # 0.01% of it is 314.6 pixels.
    mask[0, :marked] = True
    Image.fromarray(mask).save(own_cohort / "masks/s1.png")
    (own_cohort / "dataset.toml").write_text(card)
    assert dataset_at(own_cohort, cache).slides[1].truth.clean is clean


def test_a_misspelt_card_key_is_refused(own_cohort, cache):
    (own_cohort / "dataset.toml").write_text("clean_shar = 0")
    with pytest.raises(BadInput, match=r"dataset\.toml: clean_shar: unknown key"):
        dataset_at(own_cohort, cache)


def test_drawn_folds_keep_cases_whole_and_spread_clean_slides(own_cohort, cache):
    rows = [f"s{n}.png,{f'masks/s{n}.png' if n % 2 else 'clean'},,{'p' if n in (1, 3) else ''},1" for n in range(6)]
    relist(own_cohort, *rows)
    slides = dataset_at(own_cohort, cache, folds=3).slides
    assert slides[1].fold == slides[3].fold != slides[5].fold
    assert sorted(slide.fold for slide in slides if slide.truth.clean) == ["F1", "F2", "F3"]


@given(st.lists(st.sampled_from(["clean", "pen", "focus", "bubble"]), min_size=2, max_size=40), st.integers(0, 99))
def test_each_trait_and_the_sizes_are_spread_as_evenly_as_they_can_be(traits, seed):
    cases = {f"case{index}": [frozenset([trait])] for index, trait in enumerate(traits)}
    drawn = draw_folds(cases, 4, seed)
    assert drawn == draw_folds(dict(reversed(cases.items())), 4, seed)
    folds = [f"F{number + 1}" for number in range(min(4, len(traits)))]
    for trait in {*traits, None}:
        held = Counter(fold for case, fold in drawn.items() if trait is None or trait in cases[case][0])
        assert max(held[fold] for fold in folds) - min(held[fold] for fold in folds) <= 1


def test_a_slides_own_name_is_its_case_too(own_cohort, cache):
    relist(own_cohort, "s0.png,clean,A,,1", "s2.png,clean,B,s0,1")
    with pytest.raises(BadInput, match="case s0 is in folds A, B"):
        dataset_at(own_cohort, cache)


def test_two_files_of_one_dicom_series_are_one_slide(samples, tmp_path, cache):
    content = next((samples / "slides/dicom_camelyon").iterdir()).read_bytes()
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.dcm").write_bytes(name.encode() + content[1:])
    relist(tmp_path, "a/a.dcm,clean,,,8", "b/b.dcm,clean,,,8")
    with pytest.raises(BadInput, match="one DICOM series"):
        dataset_at(tmp_path, cache)


def test_slides_with_one_tcga_barcode_are_one_case(own_cohort, cache):
    names = ["TCGA-AA-0001-01Z-DX1", "TCGA-AA-0001-01Z-DX2", "TCGA-AA-0002-01Z-DX1"]
    for number, name in enumerate(names):
        (own_cohort / f"s{number}.png").rename(own_cohort / f"{name}.png")
    (own_cohort / "slides.csv").write_text(
        "slide,annotation,mpp\n" + "".join(f"{name}.png,clean,1\n" for name in names)
    )
    first, second, other = dataset_at(own_cohort, cache).slides
    assert (first.case, first.fold) == (second.case, second.fold) != (other.case, other.fold)
