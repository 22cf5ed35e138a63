"""The gated models' architectures at their true size, with random weights: `tox -e full-size`."""

import os

import numpy as np
import pytest

from checkpoints import PIXCELL, TRANSFORMER, pixcell, write_autoencoder, write_embedder, write_transformer
from makers import ROOT, tuner

pytestmark = pytest.mark.skipif(not os.environ.get("CLEANSLIDE_TEST_FULL_SIZE"), reason="run by `tox -e full-size`")
WINDOW = np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8)  # No two tiles are alike.


def count(parameters):
    return sum(parameter.numel() for parameter in parameters)


def test_pixcell_loads_whole_and_scores_a_window(tmp_path, monkeypatch):
    detector = pixcell(
        monkeypatch,
        transformer=write_transformer(tmp_path / "transformer", TRANSFORMER),
        autoencoder=write_autoencoder(tmp_path / "vae", [128, 256, 512, 512], 2),
    )
    latents = detector.encode_latents(WINDOW[None])
    detector.model = detector._new_model(42)  # Loading is strict, so a key missing or unused would raise.
    parameters = [*detector.model.network.parameters()]
    adapters = [parameter for parameter in parameters if parameter.requires_grad]
    assert (count(parameters) - count(adapters), count(adapters), len(adapters)) == (608_072_960, 8_257_536, 2 * 224)
    scores = detector.score({"latents": latents[None, None]}, np.array([1]))
    assert (latents.shape, scores.shape) == ((1, 2, 16, 128, 128), (1, 128, 128))
    assert 0 < scores.min() < scores.max() < np.inf


def test_uni2h_loads_whole_for_both_detectors_and_scores_a_window(tmp_path, monkeypatch):
    weights = write_embedder(tmp_path / "pytorch_model.bin", PIXCELL["embedder_layout"])
    tiles = WINDOW.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3)
    assert pixcell(monkeypatch, embedder=weights).encode_embeddings(tiles[:1]).shape == (1, 1536)

    monkeypatch.syspath_prepend(ROOT / "detectors/knn")
    from detector import Detector

    knn = Detector("uni2h", weights, tuner())
    vectors = knn.encode_vectors(tiles)
    assert count(knn.backbone.model.parameters()) == 681_394_176
    knn.bank = vectors[:8].reshape(-1, 1536)
    (scores,) = knn.score({"vectors": vectors.reshape(1, 4, 4, 4, 4, 1536)}, np.array([1]))
    assert np.abs(scores[:8]).max() < 1e-5 < scores[8:].min()
