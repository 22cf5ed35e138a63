import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import cleanslide
from cleanslide.cli.app import app
from cleanslide.errors import BadInput, TaskFailed
from hosts import md5
from makers import ROOT, dataset_at, tissue_pixels

SLIDES = {f"s{number}.svs": np.random.default_rng(number).bytes(2_000_000) for number in range(2)}


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "png", compress_level=1)
    return file.getvalue()


def tar_of(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def zip_of(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return file.getvalue()


def contents(folder):
    files = (file for file in folder.glob("[!.]*/[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


WHOLE = {f"slides/{name}": content for name, content in SLIDES.items()} | {
    "annotations/s0.png": b"first mask" * 99,
    "annotations/s1.png": b"second mask",
    "mask_qc/s0.svs_mask.png": b"model's mask",
    "paper/labels.zip": b"as published",
}


@pytest.fixture
def two(hosts, tmp_path):
    """The card of `airaqc`, with two slides."""
    folder = tmp_path / "two"
    folder.mkdir()
    shutil.copy(ROOT / "datasets/airaqc/dataset.toml", folder)
    lines = [
        f"slides/{name},annotations/{name[:2]}.png,{'mask_qc/s0.svs_mask.png' * (name == 's0.svs')},id-{name[:2]},"
        f"{md5(content)},{len(content)}"
        for name, content in SLIDES.items()
    ]
    (folder / "slides.csv").write_text("\n".join(["slide,annotation,grandqc,gdc_id,md5,bytes", *lines]))
    hosts.gdc = {f"id-{name[:2]}": (name, content) for name, content in SLIDES.items()}
    hosts.drive = {"s0.png": WHOLE["annotations/s0.png"], "s1.png": b"second mask", "unlisted.png": b"x"}
    masks = {"LUAD/mask_qc/s0.svs_mask.png": b"model's mask", "LUAD/mask_qc/other.svs_mask.png": b"x", "../up": b"x"}
    hosts.zenodo = {
        "14041578": {"LUAD.tar": tar_of(masks), "BRCA.tar": tar_of({"x": b"x"}), "GBM.tar": b"not wanted"},
        "23016733": {"labels.zip": b"as published"},
    }
    return folder


def test_terms_come_first_then_just_the_listed_files_and_then_nothing(two, hosts):
    shown = CliRunner().invoke(app, ["fetch", str(two), "--dry-run"]).stdout
    assert "slides, from gdc: files: 2, 4.0 MB. Licence: TCGA open access" in shown
    assert "CC BY-NC-SA 4.0" in shown
    assert (hosts.sent, contents(two)) == ([], {})

    steps = []
    assert cleanslide.fetch(two, progress=lambda *step: steps.append(step)).ready
    assert contents(two) == WHOLE
    assert not [*two.rglob("*.tar"), *two.rglob("*.partial"), *two.parent.rglob("up")]
    megabytes = [done for stage, done, _ in steps if stage == "slides (MB)"]
    assert megabytes == sorted(megabytes)
    assert (len(set(megabytes)) > 8, megabytes[-1]) == (True, 4)

    hosts.shutdown()
    assert cleanslide.fetch(two).downloaded == 0


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut", "cut"], [False, True, True]),
        (["cut", "whole"], [False, True]),
        (["cut", "misplaced"], [False, True, False]),
        (["cut", 416], [False, True, False]),
        ([503, 429, 500], [False] * 4),
        (["cut", "damaged"], [False, True, False]),
    ],
)
def test_a_download_gets_through_what_servers_do(two, hosts, faults, ranges):
    hosts.faults |= {"id-s0": faults, "s0.png": ["cut", 503], "LUAD.tar": ["cut"]}
    cleanslide.fetch(two)
    assert contents(two) == WHOLE
    assert [bool(asked) for name, asked in hosts.sent if name == "id-s0"] == ranges


def test_the_next_command_goes_on_where_one_gave_up(two, hosts):
    hosts.faults["id-s0"] = ["cut", *[503] * 9]
    with pytest.raises(TaskFailed, match=r"s0\.svs: api\.gdc\.cancer\.gov refused \(HTTP 503\)"):
        cleanslide.fetch(two)
    assert not (two / "slides/s0.svs").exists()
    hosts.faults.clear()
    hosts.sent.clear()
    assert cleanslide.fetch(two).downloaded == 1
    ((_, asked),) = hosts.sent
    assert (int(asked[6:-1]) > 500_000, contents(two)) == (True, WHOLE)


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([451], r"has withdrawn it \(HTTP 451\)"),
        (["damaged"] * 9, "published MD5"),
        (["whole cut"] * 9, "no whole answer"),
    ],
)
def test_a_slide_that_cannot_be_had_fails_the_fetch_and_no_run_goes_on_without_it(two, hosts, faults, cause):
    hosts.faults["id-s1"] = faults
    with pytest.raises(TaskFailed, match=f"slides: s1.svs: .*{cause}"):
        cleanslide.fetch(two)
    assert contents(two).keys() == WHOLE.keys() - {"slides/s1.svs"}
    with pytest.raises(BadInput, match="1 of its 4 files are not there"):
        cleanslide.run(dataset=two, detector="texture", out=two.parent / "out")


def test_a_changed_id_is_found_by_name_and_sum(two, hosts):
    hosts.gdc |= {"rescanned": ("s0.svs", b"other"), "new": hosts.gdc.pop("id-s0")}
    cleanslide.fetch(two, only=["slides"])
    assert contents(two) == {name: content for name, content in WHOLE.items() if name.startswith("slides")}


def test_what_a_host_lacks_is_named(two, hosts):
    del hosts.drive["s1.png"], hosts.zenodo["23016733"]
    with pytest.raises(TaskFailed, match=r"(?s)paper: zenodo.org does not have it.*s1.png: the Drive folder has no"):
        cleanslide.fetch(two)
    hosts.drive["s1.png"], hosts.zenodo["14041578"] = b"x", {"LUAD.tar": tar_of({"x": b"x"})}
    (two / "mask_qc/s0.svs_mask.png").unlink()
    with pytest.raises(TaskFailed, match=r"(?s)grandqc: not there: s0\.svs_mask\.png.*LUAD\.tar: holds no file"):
        cleanslide.fetch(two, only=["annotations", "grandqc"])


def test_files_that_the_user_has_are_checked_and_linked(two, hosts, tmp_path):
    theirs = tmp_path / "theirs"
    for name, content in {
        "a/s0.svs": b"cut short",
        "b/s0.svs": SLIDES["s0.svs"],
        "s1.svs": bytes(2_000_000),
        "thumbs/s0.png": b"x",
    }.items():
        (theirs / name).parent.mkdir(parents=True, exist_ok=True)
        (theirs / name).write_bytes(content)
    with pytest.raises(BadInput, match=r"s1\.svs: does not have the published MD5"):
        cleanslide.fetch(two, source=theirs)
    (theirs / "s1.svs").write_bytes(SLIDES["s1.svs"])
    with pytest.raises(BadInput, match="2 of its 4 files are not there"):
        cleanslide.fetch(two, source=theirs)
    assert ((two / "slides/s0.svs").readlink(), hosts.sent) == (theirs / "b/s0.svs", [])
    cleanslide.fetch(two)
    assert contents(two) == WHOLE
    assert not [name for name, _ in hosts.sent if name.startswith("id-")]


def test_nothing_is_written_over_a_file_or_outside_the_folder(two, hosts):
    (two / "slides").mkdir()
    (two / "slides/s0.svs").write_bytes(b"mine")
    with pytest.raises(BadInput, match="has 4 bytes, not the published 2000000"):
        cleanslide.fetch(two)
    (two / "slides.csv").write_text("slide,gdc_id\n../s1.svs,id-s1")
    with pytest.raises(BadInput, match="outside the data set's folder"):
        cleanslide.fetch(two)
    assert (hosts.sent, contents(two)) == ([], {"slides/s0.svs": b"mine"})


def test_a_full_disk_is_found_before_the_download(two, hosts, monkeypatch):
    usage = shutil.disk_usage(two)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(TaskFailed, match=r"about 4\.0 MB are needed, and 1\.0 MB are free"):
        cleanslide.fetch(two)
    assert hosts.sent == []


def slideinspect(count=289):
    """Its layout, at 64 px a side: 55 controls, masks in grey and in RGB, and two other stains."""
    files = {}
    for number, stain in enumerate(["HE"] * count + ["PAS", "HER2"]):
        artifact = np.zeros((64, 64), np.uint8)
        artifact[8:24, 8:24] = (85, 170, 255)[number % 3] * (number >= 55)
        if number == 55:
            artifact[:], artifact[0, 0] = 0, 85
        name = f"{stain}_BREAST_{number}.png"
        files[f"test/image/{name}"] = png(tissue_pixels(number, 256, 256)[:64, -64:])
        files[f"test/manual_artifact/{name}"] = png(np.dstack([artifact] * 3) if number % 2 else artifact)
        files[f"test/manual_tissue/{name}"] = png(np.full((64, 64), 255, np.uint8))
    return files


def test_slideinspect_is_its_he_images_at_5x_with_their_controls(hosts, cache):
    hosts.kaggle, hosts.faults["archive.zip"] = zip_of(slideinspect()), ["", "", "cut"]
    folder = cleanslide.fetch("slideinspect").folder
    assert folder == cache.root / "downloads/slideinspect"
    assert any(asked for _, asked in hosts.sent)
    assert (len(contents(folder)), [*folder.rglob("*.zip")]) == (3 * 289, [])
    dataset = dataset_at("slideinspect", cache, level="nearest")
    assert (sum(slide.truth.clean for slide in dataset.slides), dataset.notes) == (55, ())
    assert {slide.pixels.slide.size_px for slide in dataset.slides} == {(128, 128)}
    assert {name for slide in dataset.slides for name in slide.truth.classes[1:]} == {"focus", "mounting", "fold"}

    (folder / "manual_artifact/HE_BREAST_0.png").write_bytes(png(np.full((64, 64), 85, np.uint8)))
    changed = dataset_at("slideinspect", cache)
    assert changed.digest != dataset.digest
    assert changed.notes[0].startswith("54 slides are clean, but the card expects 55.")
    (folder / "image/mine.png").write_bytes(b"mine")
    cleanslide.cache_usage(prune=True, parts=["downloads"])
    assert contents(folder) == {"image/mine.png": b"mine"}


def test_slideinspect_with_an_image_missing_or_with_no_login_fails(hosts, tmp_path, monkeypatch):
    zipfile.ZipFile(io.BytesIO(zip_of(slideinspect(288)))).extractall(tmp_path / "theirs")
    with pytest.raises(BadInput, match=r"has 289 slides .* holds 288"):
        cleanslide.fetch("slideinspect", source=tmp_path / "theirs")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "expired")
    with pytest.raises(TaskFailed, match=r"wants a login .* KAGGLE_API_TOKEN"):
        cleanslide.fetch("slideinspect")
