"""Fetching blocks of tiles from a real git server, and the data set `atlas` that is made of them."""

import hashlib
import os
import pty
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

import cleanslide
from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.downloads import transfer
from cleanslide.data.phantom.marks import LABELS
from cleanslide.data.phantom.recipes import read_recipes
from cleanslide.errors import BadInput, Problems, TaskFailed
from deep_zoom import block_of, deep_zoom_files, write_zip
from makers import ROOT, cli, dataset_at, tissue_pixels

BLOCK = block_of(12, range(1, 6), range(5))


class GitHandler(BaseHTTPRequestHandler):
    """Passes each request to git's own HTTP server."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if any(name in path for name in self.server.down):
            return self.send_error(503)
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH": os.environ["PATH"],
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
        self.server.sent.append((path.split("/")[2], len(answer)))
        return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    def do_POST(self):
        self.do_GET()


def commit(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for arguments in (
        "init -q",
        "config uploadpack.allowFilter true",
        "config uploadpack.allowAnySHA1InWant true",
        "add -A",
        "-c user.name=a -c user.email=a@example.org commit -qm tiles",
    ):
        subprocess.run(["git", *arguments.split()], cwd=folder, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PAUSE_S", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), GitHandler) as server:
        server.root, server.down, server.sent, server.files = tmp_path / "repositories", [], [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def card(server, tmp_path):
    """Two slides. Each repository has moved on since the commit that the list names."""
    rows = ["slide,annotation,mpp,repository,commit,level,first_column,first_row,columns,rows,tiles_bytes,tiles_sha256"]
    for seed, name in enumerate("ab"):
        files = server.files[name] = deep_zoom_files(tissue_pixels(seed, 3000, 2000)) | {"LICENSE": b"MIT"}
        pinned, tiles = commit(server.root / "lab" / name, files), b"".join(map(files.get, BLOCK))
        commit(server.root / "lab" / name, {BLOCK[3]: b"changed"})
        rows.append(
            f"slides/{name}.zip,clean,1,lab/{name},{pinned},12,1,0,5,5,{len(tiles)},{hashlib.sha256(tiles).hexdigest()}"
        )
    (folder := tmp_path / "tiles").mkdir()
    (folder / "slides.csv").write_text("\n".join(rows))
    part = f'host = "git", id = "HE", column = "slide", licence = "MIT", api = "http://127.0.0.1:{server.server_port}"'
    (folder / "dataset.toml").write_text(f"model_labelled = true\ndownloads.slides = {{ {part} }}")
    return folder


def test_only_the_listed_tiles_come_as_they_were_at_the_commit_and_a_failed_fetch_goes_on(server, card):
    server.down, steps = ["lab/b"], []
    with pytest.raises(TaskFailed, match=r"b\.zip: git fetch failed: .*503"):
        cleanslide.fetch(card)
    with zipfile.ZipFile(card / "slides/a.zip") as archive:
        found = {name: archive.read(name) for name in archive.namelist()}
    assert found == {name: server.files["a"][name] for name in ("HE.dzi", "LICENSE", *BLOCK)}
    assert sum(size for _, size in server.sent) < 1.1 * sum(map(len, found.values()))
    server.down, server.sent = [], []
    fetched = cleanslide.fetch(card, progress=lambda stage, done, total: steps.append(done / total))
    assert (fetched.ready, fetched.downloaded, {name for name, _ in server.sent}) == (True, 1, {"b"})
    assert (steps[0], steps[-1], steps == sorted(steps)) == (0, 1, True)


@pytest.mark.parametrize(
    ("column", "value", "error", "cause"),
    [
        (11, "0" * 64, TaskFailed, "do not have the published SHA-256"),
        (8, "50", TaskFailed, "has no HE_files/12/12_0.jpeg"),
        (4, "1" * 40, TaskFailed, "git fetch failed"),
        (3, "--upload-pack=x", BadInput, "line 2.*repository"),
    ],
)
def test_other_tiles_than_the_published_ones_are_never_kept(card, column, value, error, cause):
    header, first, _ = (line.split(",") for line in (card / "slides.csv").read_text().splitlines())
    first[column] = value
    (card / "slides.csv").write_text(f"{','.join(header)}\n{','.join(first)}")
    with pytest.raises(error, match=cause):
        cleanslide.fetch(card)
    assert not any(card.rglob("*.zip"))


def test_zips_that_the_user_has_are_checked_and_give_the_same_data_set(server, card, cache, tmp_path):
    cleanslide.fetch(card)
    fetched = dataset_at(card, cache).digest
    for name, files in server.files.items():
        (card / f"slides/{name}.zip").unlink()
        write_zip(tmp_path / f"own/{name}.zip", {each: files[each] for each in (*BLOCK[::-1], "HE.dzi")})
        write_zip(tmp_path / f"wrong/{name}.zip", {each: files[each] for each in (*BLOCK[5:], "HE.dzi")})
    with pytest.raises(BadInput, match=r"a\.zip: does not hold the published tiles"):
        cleanslide.fetch(card, source=tmp_path / "wrong")
    assert (cleanslide.fetch(card, source=tmp_path / "own").notes, dataset_at(card, cache).digest) == ([], fetched)


def test_in_a_terminal_a_run_offers_the_fetch_and_a_script_is_told_the_command(card, tmp_path):
    arguments = "run", "--dataset", card, "--detector", "texture", "--out", tmp_path / "out", "--workers", 1
    refused = cli(*arguments, stdin=subprocess.DEVNULL)
    assert (refused.returncode, "Run `cleanslide fetch" in refused.stderr) == (2, True)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    done = cli(*arguments, stdin=terminal)
    assert (done.returncode, "Licence: MIT" in done.stdout) == (0, True), done.stderr
    tables = (tmp_path / "out/leaderboard.tex").read_text().split(r"\begin{table}")[1:]
    assert [len(tables) > 2, *("model-labelled" in table for table in tables)] == [True] * (1 + len(tables))


@pytest.mark.skipif("CLEANSLIDE_TEST_ATLAS" not in os.environ, reason="needs the atlas's zips")
def test_texture_on_the_real_atlas_repeats_the_committed_result(tmp_path):
    assert cleanslide.fetch("atlas", source=os.environ["CLEANSLIDE_TEST_ATLAS"]).ready
    (result,) = cleanslide.run("atlas", detector="texture", pools=["robust"], out=tmp_path, overlays=False).results
    committed = cleanslide.read_result(ROOT / "leaderboards/atlas/results/texture-robust.seed42.json")
    assert (result.comparison_key, result.sample(0).ranked) == (committed.comparison_key, ["debris", "fold"])
    for name, stated in committed.metrics.by_name().items():
        assert result.metrics.by_name()[name].value == pytest.approx(stated.value, abs=0.005), name
    # No real fold is lost, and the dot of ink on bare glass is no tissue.
    assert (result.metrics.ranked_share["fold"].value > 0.99, result.metrics.ranked_share["pen"].value) == (True, 0)


@pytest.mark.skipif("CLEANSLIDE_TEST_ATLAS" not in os.environ, reason="needs the atlas's zips")
def test_a_region_of_the_injected_atlas_has_the_committed_truth(cache, tmp_path):
    assert cleanslide.fetch("atlas-injected", source=os.environ["CLEANSLIDE_TEST_ATLAS"]).ready
    recipe = read_recipes(read_listing("atlas-injected", tmp_path, cache, Problems()), cache)[1][0]
    recipe.write(tmp_path)
    cells = np.bincount(np.ravel(Image.open(tmp_path / f"masks/{recipe.name}-mixed.png")))
    committed = cleanslide.read_result(ROOT / "leaderboards/atlas-injected/results/texture-robust.seed42.json")
    (stated,) = (slide.annotated for slide in committed.slides if slide.name == f"{recipe.name}-mixed")
    assert {kind: cells[LABELS[kind]] for kind in stated} == pytest.approx(stated, rel=0.01)
