import hashlib
import io
import json
import os
import shutil
import socket
import subprocess
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest
from minio import Minio

import cleanslide
from cleanslide.cache.pruning import PARTS
from cleanslide.data.datasets.listing import find_listing
from cleanslide.errors import BadInput, Problems, TaskFailed
from cleanslide.tumor.patches.extraction import Extraction
from cleanslide.tumor.patches.sampling import split_slides
from cleanslide.tumor.protocol import Patching
from makers import ROOT, cli, wait_until, write_detector
from nodes import REDNESS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs MinIO's server")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    settings = {
        "MINIO_ROOT_USER": "user",
        "MINIO_ROOT_PASSWORD": "password",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = "minio", "server", "--quiet", "--address", address, tmp_path_factory.mktemp("minio")
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as process:
        try:
            yield address
        finally:
            process.kill()


@pytest.fixture(scope="module")
def bucket(server, nodes):
    client, public = (
        Minio(server, access_key="user", secret_key="password", secure=False),
        "arn:aws:s3:::camelyon-dataset",
    )

    def made():
        with suppress(Exception):  # Until the server is up.
            return client.make_bucket(bucket_name="camelyon-dataset") or True

    wait_until(made, 60)
    rights = {"Action": ["s3:GetObject", "s3:ListBucket"], "Resource": [public, f"{public}/*"]}
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", **rights}]}
    client.set_bucket_policy(bucket_name="camelyon-dataset", policy=json.dumps(policy))
    files = {f"images/{file.name}": file.read_bytes() for file in nodes.glob("*.tiff")}
    files |= {f"annotations/{file.name}": file.read_bytes() for file in nodes.glob("*.xml")}
    sums = "".join(f"{hashlib.md5(content).hexdigest()} *{name}\n" for name, content in files.items())
    files |= {"checksums.md5": f"{sums}{'0' * 32} *images/bad.tiff".encode(), "images/bad.tiff": b"x"}
    for name, content in files.items():
        place = {"bucket_name": "camelyon-dataset", "object_name": f"CAMELYON16/{name}"}
        client.put_object(**place, data=io.BytesIO(content), length=len(content))
    return f"http://{server}"


@pytest.fixture
def home(bucket, nodes, tmp_path, monkeypatch):
    """The built-in card, with our slides and server."""
    monkeypatch.setattr("cleanslide.data.downloads.hosts.PAGE_KEYS", 5)  # So that the listing has several pages.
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
    slides = split_slides(find_listing("camelyon16", ROOT, cache, Problems()), Patching())
    assert Counter((each.split, bool(each.annotation)) for each in slides) == {
        **{("train", False): 111, ("validation", False): 48, ("test", False): 80},
        **{("train", True): 78, ("validation", True): 33, ("test", True): 49},
    }
    assert sum(not each.exhaustive for each in slides) == 20


def test_its_test_labels_are_those_of_the_published_reference(cache, samples):
    lines = (samples / "annotations/camelyon16_reference_with_scores.csv").read_text().splitlines()[1:]
    slides = split_slides(find_listing("camelyon16", ROOT, cache, Problems()), Patching())
    ours = {each.name: "Tumor" if each.annotation else "Normal" for each in slides if each.split == "test"}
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

    cleanslide.cache_usage(prune=True, parts=[part for part in PARTS if part != "extracted"])
    streamed = result_on(home, tmp_path / "a")
    (home / "study.toml").write_text((home / "study.toml").read_text() + "seed = 1\n")
    with pytest.raises(BadInput, match=r"lacks n00\.tiff, n01\.tiff, n02\.tiff and 8 more"):
        result_on(home, tmp_path / "b")
    monkeypatch.setenv("CLEANSLIDE_CACHE", str(tmp_path / "other"))
    plain = result_on(nodes, tmp_path / "c")
    assert (streamed.slides, streamed.fingerprint[:2]) == (plain.slides, plain.fingerprint[:2])


def test_extracting_stops_before_a_download_if_the_patches_will_not_fit(home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4_000_000))
    with pytest.raises(TaskFailed, match="lower the study's per_class"):
        cleanslide.fetch(home, extract=home)
    assert not [*home.rglob("*.tiff*")]
