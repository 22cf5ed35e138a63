import hashlib
import shutil
from collections import Counter

import boto3
import pytest
from moto.server import ThreadedMotoServer

import cleanslide
from cleanslide.errors import BadInput, Problems, TaskFailed
from cleanslide.patches.extraction import Extraction
from cleanslide.patches.roster import members_of
from cleanslide.slides.listing import find_listing
from cleanslide.tumor_protocol import Patching
from makers import ROOT, cli, write_detector
from nodes import REDNESS


@pytest.fixture(scope="module")
def bucket(nodes):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    client = boto3.client("s3", "us-east-1", endpoint_url=address, aws_access_key_id="a", aws_secret_access_key="b")
    client.create_bucket(Bucket="camelyon-dataset", ACL="public-read")
    files = {f"images/{file.name}": file.read_bytes() for file in nodes.glob("*.tiff")}
    files |= {f"annotations/{file.name}": file.read_bytes() for file in nodes.glob("*.xml")}
    sums = "".join(f"{hashlib.md5(content).hexdigest()} *{name}\n" for name, content in files.items())
    for name, content in (
        files | {"checksums.md5": sums + f"{'0' * 32} *images/bad.tiff", "images/bad.tiff": "x"}
    ).items():
        client.put_object(Bucket="camelyon-dataset", Key=f"CAMELYON16/{name}", Body=content, ACL="public-read")
    yield address
    server.stop()


@pytest.fixture
def home(bucket, nodes, tmp_path, monkeypatch):
    """The built-in card, with our slides and server."""
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "5")  # So that the listing has several pages.
    (home := tmp_path / "data").mkdir()
    card = (ROOT / "datasets/camelyon16/dataset.toml").read_text()
    (home / "dataset.toml").write_text(card.replace('host = "s3"', f'host = "s3"\napi = "{bucket}"'))
    (home / "slides.csv").write_text(
        (nodes / "slides.csv")
        .read_text()
        .replace("\nn", "\nimages/n")
        .replace(",n0", ",annotations/n0")
        .replace(",n1", ",annotations/n1")
    )
    shutil.copy(nodes / "study.toml", home)
    return home


def result_on(study, folder):
    detector = write_detector(folder, REDNESS, 'task = "tumor"')
    return cleanslide.run(study, detector=detector, out=folder.with_suffix(".out"), experiments=[1], workers=1).results[
        0
    ]


def test_the_built_in_list_has_the_published_slides(cache):
    members = members_of(find_listing("camelyon16", ROOT, cache, Problems()), Patching())
    assert Counter((each.split, bool(each.annotation)) for each in members) == {
        **{("train", False): 111, ("validation", False): 48, ("test", False): 80},
        **{("train", True): 78, ("validation", True): 33, ("test", True): 49},
    }
    assert sum(not each.exhaustive for each in members) == 20


def test_its_test_labels_are_those_of_the_published_reference(cache, samples):
    lines = (samples / "annotations/camelyon16_reference_with_scores.csv").read_text().splitlines()[1:]
    members = members_of(find_listing("camelyon16", ROOT, cache, Problems()), Patching())
    ours = {each.name: "Tumor" if each.annotation else "Normal" for each in members if each.split == "test"}
    assert ours == dict(line.split(",")[2:4] for line in lines)


def test_a_whole_fetch_shows_the_size_checks_sums_and_names_what_fails(home, nodes):
    shown = cli("fetch", home, "--dry-run").stdout
    assert ("slides, from s3: files: 12, " in shown, "not published" in shown, "CC0" in shown) == (True, False, True)
    with (home / "slides.csv").open("a") as file:
        file.write("images/bad.tiff,normal,test\nimages/none.tiff,normal,test\n")
    with pytest.raises(TaskFailed, match=r"(?s)bad\.tiff: what was sent does not have .*has no CAMELYON16/images/none"):
        cleanslide.fetch(home)
    assert {file.name: file.read_bytes() for file in home.glob("[ia]*/*")} == {
        file.name: file.read_bytes() for file in nodes.glob("n*")
    }


def test_extracting_holds_one_slide_at_a_time_deletes_only_its_own_and_gives_the_same_result(
    home, nodes, tmp_path, monkeypatch
):
    (home / "images").mkdir()
    theirs, held, make = shutil.copy(nodes / "n03.tiff", home / "images"), [], Extraction.make

    def watched(*arguments):
        held.append(len([*home.rglob("*.tiff*")]))
        if len(held) == 4:
            raise KeyboardInterrupt
        make(*arguments)

    monkeypatch.setattr(Extraction, "make", watched)
    with pytest.raises(KeyboardInterrupt):
        cleanslide.fetch(home, extract=home)
    assert cleanslide.fetch(home, extract=home).downloaded == 8
    assert (held, [*map(str, home.rglob("*.tiff*"))]) == ([2] * 12, [theirs])
    assert cleanslide.fetch(home, extract=home).downloaded == 0

    cleanslide.cache_usage(prune=True, older_than=0)
    streamed = result_on(home, tmp_path / "a")
    (home / "study.toml").write_text((home / "study.toml").read_text() + "seed = 1\n")
    with pytest.raises(BadInput, match=r"lacks n00\.tiff, n01\.tiff, n02\.tiff and 8 more"):
        result_on(home, tmp_path / "b")
    monkeypatch.setenv("CLEANSLIDE_CACHE", str(tmp_path / "other"))
    plain = result_on(nodes, tmp_path / "c")
    assert (streamed.slides, streamed.makings[:2]) == (plain.slides, plain.makings[:2])
