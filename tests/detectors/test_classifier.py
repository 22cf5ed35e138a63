import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import cleanslide
from cleanslide.runtime.manifest import find_submission
from cleanslide.runtime.weights import fetch_weights
from makers import ROOT


@pytest.fixture
def code(monkeypatch):
    names = "detector", "networks", "pretrained", "training"
    monkeypatch.syspath_prepend(ROOT / "detectors/classifier")
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


def made(code, preset, **changes):
    found = find_submission(f"classifier:{preset}", {})
    declared = found.chosen.weights.items()
    weights = {name: fetch_weights(name, each, found.folder, None) for name, each in declared}
    return code.detector.Detector(**found.manifest.params | found.chosen.model_extra | weights | changes)


class Patches:
    def __init__(self, items, labels, checkpoints, dies_after=None):
        self.items, self.labels, self.checkpoints = items, np.asarray(labels), checkpoints
        self.asked, self.dies_after = [], dies_after

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.asked.append(index)
        if len(self.asked) == self.dies_after:
            raise InterruptedError
        return self.items[index]


def shades(count=40):
    labels = (np.arange(count) % 5 == 0).astype(int)
    noise = np.random.default_rng(count).integers(100, size=(count, 16, 16, 3))
    return (noise + labels[:, None, None, None] * np.array([120, 0, 0])).astype(np.uint8), labels


def count(parameters):
    return sum(each.numel() for each in parameters)


def test_the_small_networks_have_their_published_sizes(code):
    sizes = {name: count(code.networks.small(name).parameters()) for name in ("subtle", "attention", "simple")}
    assert sizes == {"subtle": 389_633, "attention": 389_633 + 257, "simple": 1216 + 12_832 + 51_264 + 224 + 65}


def test_the_uni2h_preset_has_the_layout_of_its_checkpoint(code):
    import timm
    import torch

    preset = find_submission("classifier:probe-uni2h", {}).chosen
    with torch.device("meta"):
        model = timm.create_model(preset.architecture, num_classes=0, **preset.layout)
    assert (count(model.parameters()), model.no_embed_class) == (681_394_176, True)
    assert type(model.blocks[0].mlp.act) is torch.nn.SiLU


def test_dropout_keeps_the_mean(code):
    import torch

    dropped = code.networks.Dropout(0.3)(torch.ones(100_000))
    assert (float((dropped == 0).float().mean()), float(dropped.mean())) == pytest.approx((0.3, 1), abs=0.01)


@pytest.mark.parametrize("preset", ["subtle", "simple", "attention"])
def test_batches_are_balanced_and_a_killed_fit_ends_as_a_whole_one(code, monkeypatch, tmp_path, preset):
    whole, train = made(code, preset, rate=1e-3, epochs=4, batch=8), Patches(*shades(), tmp_path)
    whole.fit(train, validation := Patches(*shades(20), tmp_path), 1)
    assert {(len(batch), train.labels[batch].sum()) for batch in train.asked[1:]} == {(8, 4)}
    scores = whole.score(validation.items, None)
    assert roc_auc_score(validation.labels, scores) == 1

    monkeypatch.setattr(code.training, "CHECKPOINT_S", 0)
    resumed = made(code, preset, rate=1e-3, epochs=4, batch=8)
    with pytest.raises(InterruptedError):
        resumed.fit(Patches(*shades(), tmp_path, dies_after=14), validation, 1)
    resumed.fit(rest := Patches(*shades(), tmp_path), validation, 1)
    assert (len(rest.asked), np.array_equal(resumed.score(validation.items, None), scores)) == (1 + 20 - 12, True)


def test_the_rate_halves_on_a_plateau_and_it_stops_early_with_the_best_epochs_weights(code, tmp_path):
    items, labels = shades()
    features, fits = items.mean(axis=(1, 2), dtype=np.float32), []
    for epochs in (15, 1):
        fits.append(code.detector.Detector("probe", rate=0.01, epochs=epochs, batch=8, patience=5, plateau=2))
        fits[-1].fit(Patches(features, labels, tmp_path), Patches(features, 1 - labels, tmp_path), 0)
    assert [epoch["rate"] for epoch in fits[0].history] == [0.01, 0.01, 0.01, 0.005, 0.005, 0.0025]
    assert np.array_equal(*(each.score(features, None) for each in fits))


def test_fine_tuning_changes_only_the_end_of_mobilenet(code, tmp_path, resnet18):
    tuned = made(code, "mobilenet-tuned", epochs=1, batch=8, input_px=32)
    before = {name: each.clone() for name, each in tuned.pretrained.model.state_dict().items()}
    tuned.fit(Patches(*shades(16), tmp_path), Patches(*shades(10), tmp_path), 0)
    changed = {name for name, each in tuned.pretrained.model.state_dict().items() if not each.equal(before[name])}
    assert {name[:10] for name in changed} == {
        *("blocks.5.1", "blocks.5.2", "blocks.6.0"),
        *("conv_head.", "bn2.weight", "bn2.bias"),
    }
    assert not any("running" in name for name in changed)


def test_weights_of_another_architecture_are_refused(code, resnet18):
    with pytest.raises(RuntimeError, match="Missing key"):
        made(code, "probe", architecture="resnet34").encode_features(shades()[0])


def test_the_probe_parts_real_tumour_from_normal_on_slides_that_it_has_not_seen(code, samples, tmp_path, resnet18):
    """Only four slides, so no more than a smoke test."""
    files = sorted(samples.glob("camelyon16_patches/*/*.png"))
    labels, slides = np.array([int(f.parent.name == "tumor") for f in files]), np.array([f.name[:9] for f in files])
    probe = made(code, "probe")
    features = probe.encode_features(np.stack([np.asarray(Image.open(f).convert("RGB"))[:224, :224] for f in files]))
    for tested in ("tumor_073", "tumor_064"):  # The two that have both classes. None is left over for validation.
        taught = Patches(features[slides != tested], labels[slides != tested], tmp_path)
        probe.fit(taught, taught, 0)
        auroc = roc_auc_score(labels[slides == tested], probe.score(features[slides == tested], None))
        assert auroc > 0.85


def test_the_frozen_mobilenet_keeps_the_contract(resnet18):
    checked = cleanslide.validate("classifier:mobilenet-frozen", params={"input_px": 64, "rate": 1e-3, "epochs": 5})
    assert {each.outcome for each in checked.checks} == {"passed"}, str(checked)
