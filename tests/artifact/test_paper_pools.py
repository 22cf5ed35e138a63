import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cleanslide
from cleanslide.artifact.pools.ink_list import read_ink_list
from cleanslide.artifact.pools.patch_stats import MAX_INK_SHARE, reduced
from cleanslide.artifact.pools.pool import subsampled
from cleanslide.artifact.protocol import PAPER_POOLS
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.tissue import marker_ink
from cleanslide.errors import BadInput, Problems
from makers import HEIGHT, WIDTH, dataset_at, write_detector

FITS = """
class Detector:
    def fit(self, pool, seed):
        pass

    def score(self, windows, seeds):
        return -windows[:, 4::8, 4::8, 0].astype(np.float32)
"""


@pytest.fixture
def inked(own_cohort):
    """s0 has green marker that nobody annotated, under its patch at (0, 0) alone. All but s4 have a GrandQC mask."""
    pixels = np.array(Image.open(own_cohort / "s0.png"))
    pixels[100:300, 200:500] = pixels[100:300, 200:500] * [0.05, 0.9, 0.5]
    Image.fromarray(pixels).save(own_cohort / "s0.png", compress_level=1)
    mask = np.full((HEIGHT // 16, WIDTH // 16), 7, np.uint8)
    mask[:, :24], mask[:, 24:48], mask[:, 48:] = 1, 6, [0, 7] * 40
    Image.fromarray(mask).save(own_cohort / "qc.png")
    header, *lines = (own_cohort / "slides.csv").read_text().splitlines()
    lines = [line + ("," if line.startswith("s4") else ",qc.png") for line in lines]
    (own_cohort / "slides.csv").write_text("\n".join([f"{header},GrandQC", *lines]))
    return own_cohort


def test_the_papers_six_pools(run, inked, tmp_path):
    report = run(write_detector(tmp_path / "fits", FITS), dataset=inked, pools=[*PAPER_POOLS, "entropy"])
    pools = {result.pool.name: result.pool for result in report.results}
    # By saturation a slide has 3 patches, or 2 beside annotated ink; by entropy 6 or 4; and by the masks 2.
    assert {name: (pool.whole.patches, pool.whole.inked, pool.ink) for name, pool in pools.items()} == {
        "original": (15, 0, None),
        "original-no-ink": (14, 1, "colour"),
        "curated": (29, 1, "colour"),
        "curated-balanced": (29, 1, "colour"),
        "curated-subsampled": (14, 1, "colour"),
        "grandqc": (5 * 2 + 6 - 1, 1, "colour"),
        "entropy": (30, 0, None),
    }
    assert [size.patches for size in pools["curated-subsampled"].folds.values()] == [10, 9, 9]
    notes = {result.pool.name: " ".join(result.notes) for result in report.results}
    assert [name for name in notes if "by a colour rule" not in notes[name]] == ["original", "entropy"]
    assert "have no GrandQC mask, and were pooled by the entropy method: s4." in notes["grandqc"]
    assert "curated (ink by colour)" in (report.out / "leaderboard.md").read_text()


def test_a_reviewed_list_takes_the_rules_place_and_changes_what_the_arm_is(run, inked, tmp_path):
    detector = write_detector(tmp_path / "fits", FITS)
    by_colour = run(detector, dataset=inked, pools=["curated"]).results[0]
    (inked / "ink.csv").write_text("slide,x,y\ns2,512,0\ns2,512,512\n")
    report = run(detector, dataset=inked, pools=["curated"])
    (reviewed,) = report.results
    assert (reviewed.pool.ink, reviewed.pool.whole.patches, reviewed.pool.whole.inked) == ("reviewed", 28, 2)
    assert [note for note in reviewed.notes if "colour" in note] == [
        "The reviewed list lacks 1 of the pool's patches that look inked by their colour."
    ]
    assert reviewed.dataset.digest == by_colour.dataset.digest
    assert json.loads(next(report.out.glob("results/*.stale")).read_text())["pool"]["ink"] == "colour"
    with pytest.raises(BadInput, match="differ in detector, pool or experiment"):
        cleanslide.compare([by_colour, reviewed.model_copy(update={"seed": 7})], reviewed)


def test_a_study_names_its_own_list_and_may_redefine_a_pool_of_the_paper(cohort, warm, tmp_path):
    write_detector(tmp_path / "fits", FITS)
    (tmp_path / "mine.csv").write_text("slide,x,y\ns0.png,0,0\n")
    (tmp_path / "study.toml").write_text(
        f'dataset = "{cohort}"\npools.curated = {{ tissue = "saturation", ink = "mine.csv" }}\n'
        'arms.a = { detector = "fits", pool = "curated" }'
    )
    pool = cleanslide.run(tmp_path, out=tmp_path / "out", workers=1, overlays=False).results[0].pool
    assert (pool.tissue, pool.ink, pool.whole.patches) == ("saturation", "reviewed", 14)


def test_masks_that_a_pool_needs_are_asked_for_before_any_work(run, inked, cohort):
    with pytest.raises(BadInput, match="needs GrandQC's masks"):
        run("texture", dataset=cohort, pools=["grandqc"])
    Image.new("L", (WIDTH, HEIGHT), 255).save(inked / "qc.png")
    with pytest.raises(BadInput, match="not a GrandQC mask"):
        run("texture", dataset=inked, pools=["grandqc"])
    (inked / "qc.png").unlink()
    with pytest.raises(BadInput, match="needs 5 masks that are not there"):
        run("texture", dataset=inked, pools=["grandqc"])


@pytest.fixture
def read_list(own_cohort, cache):
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns0.png,clean,2\ns1.png,,2")
    listing, dataset = read_listing(own_cohort, own_cohort, cache, Problems()), dataset_at(own_cohort, cache)

    def read(text):
        (own_cohort / "ink.csv").write_text(text)
        return read_ink_list(own_cohort / "ink.csv", listing, dataset).patches

    return read


@pytest.mark.parametrize(
    "text",
    [
        "slide,x,y,size\ns0,1024,256,512\n",
        "\ufeffReviewed in May\r\n\r\nSlide;X;Y\r\nS0.PNG;1.024;256,0\r\n;;\r\n",
        'y\tx\tslide\tink\n256\t"1,024"\tscans\\s0.png\tTRUE\n0\t0\ts0\t0\n0\t0\ts1\t1',
    ],
)
def test_an_ink_list_is_in_level_0_and_reads_the_same_however_it_was_saved(read_list, text):
    assert read_list(text) == {"s0": {(2048, 512)}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("s9,0,0,", "'s9' names no slides"),
        ("s0,100,0,", "no patch of s0.png lies there"),
        ("s0,0,0,1024", "they are 512 px wide"),
        ("s0,2048,0,", "no patch"),
        ("s0,0.5,0,", "x is '0.5'"),
    ],
)
def test_a_line_that_names_no_patch_is_refused(read_list, line, cause):
    with pytest.raises(BadInput, match=f"ink.csv, line 2: .*{cause}"):
        read_list(f"slide,x,y,size\n{line}")


def test_a_list_of_verdicts_is_not_taken_for_a_list_of_ink(read_list):
    with pytest.raises(BadInput, match="does the column 'inked' say"):
        read_list("slide,x,y,inked\ns0,0,0,0\ns0,256,0,1")
    with pytest.raises(BadInput, match="the column 'ink' has ''"):
        read_list("slide,x,y,ink\ns0,0,0")


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(0, 100), st.integers(0, 9))
def test_a_subsample_has_its_size_and_keeps_the_order(counts, size, seed):
    by_slide = [tuple((index, number) for number in range(count)) for index, count in enumerate(counts)]
    kept = subsampled(by_slide, size, seed)
    assert sum(map(len, kept)) == min(size, sum(counts))
    assert all(list(part) == sorted(set(part) & set(whole)) for part, whole in zip(kept, by_slide, strict=True))


def test_the_colour_rule_finds_real_green_and_black_marker_and_no_real_tissue(samples):
    def pixels(path):
        return np.asarray(Image.open(path).convert("RGB"))

    for name in ("pen_black", "pen_green"):
        found, marked = marker_ink(pixels(samples / f"masks/{name}.png")), pixels(samples / f"masks/{name}_mask.png")
        assert found[marked.any(axis=2)].mean() > 0.8
    for path in [*samples.glob("tissue/**/*.*g"), *samples.glob("camelyon16_patches/*/*")]:
        assert marker_ink(reduced(pixels(path))).mean() < MAX_INK_SHARE, path
