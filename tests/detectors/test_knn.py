import importlib.util

import numpy as np
import pytest
from PIL import Image

from makers import FOLD_OF, ROOT, numbers, tuner


def backbones():
    spec = importlib.util.spec_from_file_location("backbones", ROOT / "detectors/knn/backbones.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def small(own_cohort):
    (own_cohort / "slides.csv").write_text("slide,annotation,fold,mpp\ns0.png,clean,A,1\ns3.png,masks/s3.png,B,1")
    return own_cohort


def test_shared_tiles_equal_a_brute_force_search_over_every_patchs_vectors(run, small, warm, resnet18):
    import timm
    import torch
    from safetensors.torch import load_file

    result = run("knn:resnet18", dataset=small, pools=["saturation"]).results[0]
    network = timm.create_model("resnet18").eval()
    network.load_state_dict(load_file(resnet18))
    trunk = torch.nn.Sequential(*list(network.children())[:7])  # The stem, and three stages.

    def vectors(number, x, y):
        image = Image.open(small / f"s{number}.png")
        boxes = [(x + i, y + j, x + i + 256, y + j + 256) for j in range(0, 1024, 256) for i in range(0, 1024, 256)]
        crops = np.stack([image.crop(box).resize((224, 224), Image.Resampling.BILINEAR) for box in boxes]) / 255
        batch = torch.tensor((crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(0, 3, 1, 2).float()
        with torch.no_grad():
            pooled = torch.nn.functional.adaptive_avg_pool2d(trunk(batch), 4).double().numpy()
        grid = pooled.reshape(4, 4, 256, 4, 4).transpose(0, 3, 1, 4, 2).reshape(256, 256)
        return grid / np.linalg.norm(grid, axis=1, keepdims=True)

    assert result.pool.folds[FOLD_OF[3]].patches == 3
    bank = np.concatenate([vectors(0, x, 0) for x in (0, 512, 1024)])
    expected = (1 - (vectors(3, 1024, 0) @ bank.T).max(axis=1)).reshape(16, 16)
    # The slide's first 512 rows lie under this window alone.
    maps = [np.load(file)[:64:8, 128::8] for file in warm.glob("maps/*/map.npy")]
    assert min(np.abs(found - expected[:8]).max() for found in maps) < 1e-5
    assert sorted(len(np.load(file)) for file in warm.glob("models/*/model/bank.npy")) == [6 * 4 * 16, 8 * 4 * 16]
    assert result.metrics.auroc.value > 0.9

    again = run("knn:resnet18", dataset=small, pools=["saturation"], batch_size=1, workers=2, cache=warm / "other")
    assert numbers(again.results[0]) == numbers(result)
    # Together in one process, the two crash on macOS.
    assert not any('"faiss"' in file.read_text() for file in warm.glob("tiles/*/*/entry.json"))


def test_scoring_does_not_import_torch():
    import subprocess
    import sys

    script = """
import sys, numpy as np
from detector import Detector
knn = Detector("resnet18", None, None)
knn.bank = np.eye(8, dtype=np.float32)
scores = knn.score({"vectors": np.full((1, 4, 4, 4, 4, 8), 8**-0.5, np.float32)}, [0])
print(round(float(scores.mean()), 4), "faiss" in sys.modules, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-Bc", script], cwd=ROOT / "detectors/knn", capture_output=True, text=True)
    assert done.stdout.split() == ["0.6464", "True", "False"]


def test_uni2h_has_the_published_number_of_parameters():
    import timm
    import torch

    with torch.device("meta"):
        model = timm.create_model(**backbones().ARCHITECTURES["uni2h"])
    assert sum(parameter.numel() for parameter in model.parameters()) == 681_394_176
    assert model.num_prefix_tokens == 9


@pytest.mark.parametrize(("name", "smaller"), [("uni2h", {"depth": 1, "embed_dim": 96}), ("dinov2", {"depth": 1})])
def test_a_transformers_patch_tokens_are_pooled_in_place(tmp_path, name, smaller):
    import timm
    import torch

    module = backbones()
    module.ARCHITECTURES[name] |= smaller
    torch.manual_seed(0)
    torch.save(timm.create_model(**module.ARCHITECTURES[name]).state_dict(), tmp_path / "pytorch_model.bin")
    tiles = np.full((2, 256, 256, 3), 200, np.uint8)
    tiles[1, 68:124, 196:252] = 0
    plain, marked = module.Backbone(name, tmp_path / "pytorch_model.bin", tuner(), "auto")(tiles)
    assert np.allclose(np.linalg.norm(marked, axis=-1), 1)
    assert np.argwhere(np.abs(plain - marked).max(axis=-1) > 0.01).tolist() == [[1, 3]]
