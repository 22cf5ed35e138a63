import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cleanslide.errors import BadInput, WeightsUnavailable
from cleanslide.runtime.detector import load_detector
from cleanslide.runtime.manifest import find_submission
from cleanslide.runtime.placement import Placement
from makers import DARKNESS, write_detector


@pytest.fixture
def server(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"weights")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def settled(tmp_path, cache, weights, **overrides):
    folder = write_detector(tmp_path / "d", DARKNESS, f"weights.w = {{ {weights} }}")
    return load_detector(find_submission(folder, overrides), Placement(cache), cache)


def test_a_url_is_fetched_once_and_checked(tmp_path, cache, server):
    source = f'url = "{server}/w.bin", sha256 = "{hashlib.sha256(b"weights").hexdigest()}"'
    with pytest.raises(WeightsUnavailable, match="SHA256"):
        settled(tmp_path, cache, f'url = "{server}/w.bin", sha256 = "{"0" * 64}"')
    settled(tmp_path, cache, source)
    (tmp_path / "w.bin").unlink()
    assert settled(tmp_path, cache, source).weights["w"].read_bytes() == b"weights"


def test_only_the_caller_can_name_a_path_outside_the_folder(tmp_path, cache):
    (tmp_path / "labels.csv").write_text("secret")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/link").symlink_to(tmp_path / "labels.csv")
    for name in ("../labels.csv", tmp_path / "labels.csv", "link"):
        with pytest.raises(BadInput, match="outside the detector's folder"):
            settled(tmp_path, cache, f'file = "{name}"')
    (tmp_path / "d/link").unlink()
    assert settled(tmp_path, cache, 'file = "absent"', w=tmp_path / "labels.csv").weights == {
        "w": tmp_path / "labels.csv"
    }


@pytest.mark.parametrize(
    "weights", ['hub = "a/b"', 'hub = "a/b", revision = "main"', f'url = "file:///a", sha256 = "{"0" * 64}"']
)
def test_weights_must_be_pinned_and_remote(tmp_path, cache, weights):
    with pytest.raises(BadInput, match=r"detector\.toml: weights\.w"):
        settled(tmp_path, cache, weights)
