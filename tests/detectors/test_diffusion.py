import json
import os
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import cleanslide
from checkpoints import SMALL_EMBEDDER, SMALL_TRANSFORMER, pixcell, write_autoencoder, write_embedder, write_transformer
from cleanslide.errors import BadInput
from cleanslide.runtime.worker.tuner import disagreement
from cleanslide.tools.analyse.adapters import compare_adapters
from makers import cli, tissue_pixels


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    return {
        "transformer": write_transformer(folder / "transformer", SMALL_TRANSFORMER),
        "autoencoder": write_autoencoder(folder / "vae", [2, 2, 2, 2], 1),
        "embedder": write_embedder(folder / "pytorch_model.bin", SMALL_EMBEDDER),
    }


@pytest.fixture
def make(weights, monkeypatch):
    return lambda **settings: pixcell(monkeypatch, **weights | {"steps": 6, "rate": 1e-2} | settings)


class Pool:
    """Encoded patches, as the harness serves them. It fails at one request if told to, as a pre-empted job does."""

    def __init__(self, folder, weights=(1,) * 6, fail_at=None):
        rng = np.random.default_rng(0)
        self.latents = rng.random((6, 1, 1, 2, 16, 32, 32), np.float32)
        self.embeddings = rng.normal(np.arange(16).reshape(4, 4, 1), 2, (6, 4, 4, 24)).astype(np.float32)
        self.weights, self.checkpoints, self.fail_at, self.asked = np.array(weights, float), folder, fail_at, []

    def __len__(self):
        return len(self.weights)

    def __iter__(self):
        return ({"latents": self.latents[i], "embeddings": self.embeddings[i]} for i in range(len(self)))

    def __getitem__(self, indices):
        if len(self.asked) == self.fail_at:
            raise KeyboardInterrupt
        self.asked.append(indices)
        return {"latents": self.latents[indices]}


def fitted(detector, pool, seed=42):
    detector.fit(pool, seed)
    return {name: value.detach().numpy().copy() for name, value in detector.model.network.state_dict().items()}


def test_smoothing_is_a_gaussian_blur_of_the_same_scores(make, tmp_path):
    fitted(detector := make(), pool := Pool(tmp_path))
    plain = detector.score(pool[[0]], np.array([1]))
    detector.smooth = 2
    blurred = gaussian_filter(plain, (0, 2, 2), mode="constant") / gaussian_filter(
        plain * 0 + 1, (0, 2, 2), mode="constant"
    )
    assert detector.score(pool[[0]], np.array([1])) == pytest.approx(blurred, rel=1e-3)


def test_the_loss_falls_and_only_the_adapters_change(make, weights, tmp_path):
    from safetensors.numpy import load_file

    detector, pool = make(steps=60, at_once=4), Pool(tmp_path)
    state = fitted(detector, pool)
    assert np.mean(detector.losses[-10:]) < 0.95 * np.mean(detector.losses[:10])
    before = load_file(weights["transformer"] / "diffusion_pytorch_model.safetensors")
    frozen = {
        n.removeprefix("base_model.model.").replace(".base_layer", ""): v for n, v in state.items() if "lora" not in n
    }
    assert frozen.keys() == before.keys() - {"caption_projection.uncond_embedding"}
    assert all(np.array_equal(value, before[name]) for name, value in frozen.items())
    assert [value.any() for name, value in state.items() if "lora_B" in name] == [True] * 3 * 8
    assert np.bincount(np.ravel(pool.asked)).tolist() == [40] * 6


def test_a_score_is_the_recipe_applied_to_what_peft_itself_loads(make, weights, tmp_path):
    import torch
    from diffusers import DDPMScheduler, PixArtTransformer2DModel
    from peft import PeftModel
    from safetensors.torch import load_file

    trained, detector = make(), make()
    trained.fit(pool := Pool(tmp_path), 42)
    trained.save(tmp_path)
    detector.load(tmp_path)
    tiles = pool.latents[:1, ..., :16, :16]
    assert {*json.loads((tmp_path / "adapter_config.json").read_text())["target_modules"]} == {
        "to_q",
        "to_k",
        "to_v",
        "to_out.0",
    }

    state = load_file(weights["transformer"] / "diffusion_pytorch_model.safetensors")
    null, stock = state.pop("caption_projection.uncond_embedding"), PixArtTransformer2DModel(**SMALL_TRANSFORMER)
    stock.load_state_dict(state)
    # Half of a token's channels tell its column and half its row, each as sines and then cosines.
    angles = np.outer([4, 12, 20, 28], 10_000 ** -(np.arange(6) / 6))
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    table = torch.tensor(np.array([[*waves[column], *waves[row]] for row in range(4) for column in range(4)])).float()
    noise, draw = torch.from_numpy(np.random.default_rng(5).standard_normal((2, 1, 16, 16, 16), np.float32))
    mean, deviation = torch.from_numpy(tiles[0, 0, 0])
    schedule, t = DDPMScheduler(1000, 1e-4, 0.02, "linear"), torch.tensor([800])
    assert schedule.alphas_cumprod[800] == pytest.approx(0.00150752, rel=1e-4)
    for shift, scorer in ((0.0609, detector), (0, make(shift=False))):
        scorer.load(tmp_path)
        noisy = schedule.add_noise((mean + deviation * draw - shift) * 1.5305, noise, t)
        adapted = stock if hasattr(stock, "peft_config") else PeftModel.from_pretrained(stock, tmp_path)
        with torch.no_grad():
            predicted = adapted(noisy, (null + table)[None], t, {}).sample[:, :16]
        expected = (predicted - noise).square().mean(dim=1).numpy()
        assert scorer.score({"latents": tiles}, np.array([5])) == pytest.approx(expected, abs=2e-5)


def test_training_and_scoring_in_half_precision_stay_close_to_float32(make, tmp_path):
    pool, found = Pool(tmp_path), {}
    for precision in ("float32", "float16", "bfloat16"):
        (detector := make(precision=precision, rate=1e-3)).fit(pool, 42)
        found[precision] = detector.score({"latents": pool.latents[:1]}, np.array([5])).ravel()
        assert detector.tuner._ran == {("training", precision), ("scoring", precision)}
    half, brain = (disagreement(found["float32"], found[name]) for name in ("float16", "bfloat16"))
    assert 0 < half < brain / 2 < 0.01


def test_a_fit_that_was_cut_off_ends_as_a_whole_one(make, tmp_path, monkeypatch):
    whole = fitted(make(), Pool(tmp_path))
    monkeypatch.setattr(sys.modules["training"], "CHECKPOINT_S", 0)
    with pytest.raises(KeyboardInterrupt):
        make().fit(Pool(tmp_path, fail_at=4), 42)
    resumed = fitted(make(), pool := Pool(tmp_path))
    assert len(pool.asked) == 2
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)


def test_weights_multiply_each_patchs_loss_however_the_step_is_split(make, tmp_path):
    def first_loss(weights, at_once):
        (detector := make(steps=1, batch=6, at_once=at_once)).fit(Pool(tmp_path, weights), 42)
        return detector.losses[0]

    alone = np.array([first_loss(weights, 6) for weights in np.eye(6)])
    assert np.ptp(alone) > 0
    assert first_loss([3, 1, 0.5, 0.5, 1, 0], 1) == pytest.approx(alone @ [3, 1, 0.5, 0.5, 1, 0], rel=1e-5)


def test_conditions_are_noise_about_the_pools_tokens_whatever_the_seed_or_come_from_a_file(make, tmp_path, monkeypatch):
    make().fit(pool := Pool(tmp_path), 0)
    model, seen = sys.modules["denoiser"].Denoiser, []
    errors = model.errors
    monkeypatch.setattr(model, "errors", lambda *arguments: seen.append(arguments[-1].numpy()) or errors(*arguments))
    (first := make(steps=10, at_once=4)).fit(pool, 42)
    first.save(tmp_path)
    other = Pool(tmp_path)
    other.embeddings += 50
    make(steps=10, at_once=4, statistics=tmp_path / "statistics.safetensors").fit(other, 7)
    assert np.array_equal(seen[:10], seen[10:])
    tokens = pool.embeddings.reshape(6, 16, 24)
    standard = (np.array(seen[:10]) - tokens.mean(axis=0)) / tokens.std(axis=0)
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize("change", [lambda state: state.popitem(), lambda state: state.update(more=np.ones(1))])
def test_a_checkpoint_with_a_key_missing_or_unused_is_refused(make, tmp_path, change):
    from safetensors.numpy import load_file, save_file

    file = write_transformer(tmp_path / "transformer", SMALL_TRANSFORMER) / "diffusion_pytorch_model.safetensors"
    change(state := load_file(file))
    save_file(state, file)
    with pytest.raises(RuntimeError, match=r"(Missing|Unexpected) key"):
        make(transformer=file.parent).fit(Pool(tmp_path), 42)


def test_a_real_autoencoders_latents_give_back_the_tissue(make):
    import torch
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download("stabilityai/sd-vae-ft-mse", allow_patterns=["config.json", "*.safetensors"])
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("sd-vae-ft-mse cannot be downloaded")
    detector, tile = make(autoencoder=folder), tissue_pixels(0, 400, 256)[:128, 100:228]
    ((mean, deviation),) = detector.encode_latents(tile[None])
    assert (mean.shape, 0 < deviation.max() < 0.1 * mean.std()) == ((4, 16, 16), True)
    with torch.no_grad():
        decoded = detector._autoencode.model.decode(torch.from_numpy(mean[None])).sample[0].permute(1, 2, 0).numpy()
    assert np.abs((decoded + 1) * 127.5 - tile).mean() < 8


def test_the_light_latent_is_sixteen_of_a_blocks_cosine_components(make):
    from scipy.fft import dctn

    tile = tissue_pixels(0, 416, 256)[:, 160:]
    latent = make(autoencoder=None).encode_latents(tile[None])[0, 0, :, 2, 5]
    lightness = dctn((tile[16:24, 40:48] / 127.5 - 1).sum(axis=2) / 3**0.5, norm="ortho")
    assert latent[:10] == pytest.approx([lightness[y, x] for y in range(4) for x in range(4 - y)], abs=5e-3)


def test_every_gate_is_named_before_any_work(cohort, tmp_path, cache, monkeypatch):
    import huggingface_hub

    asked = []

    def refuse(repository, *_, dry_run, **__):
        asked.append(dry_run)
        if "PixCell" not in repository:
            raise OSError("offline") from type("Gated", (OSError,), {"response": type("R", (), {"status_code": 403})})()

    for name in ("hf_hub_download", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, name, refuse)
    with pytest.raises(BadInput) as raised:
        cleanslide.run(dataset=cohort, detector="diffusion", out=tmp_path / "out")
    assert [problem.split("from ")[1].split(" on that page")[0] for problem in raised.value.problems] == [
        "https://huggingface.co/stabilityai/stable-diffusion-3.5-large: access was refused. Ask for access",
        "https://huggingface.co/MahmoodLab/UNI2-h: access was refused. Ask for access",
    ]
    assert (asked, (cache.root / "tissue").exists()) == ([False, True, True], False)


def test_spectra_and_distances_equal_those_of_the_updates_multiplied_out(tmp_path):
    from safetensors.numpy import save_file

    rng, updates = np.random.default_rng(0), []
    for name in "ab":
        factors = {
            f"m{i}.lora_{f}.weight": rng.normal(size=s) for i in (0, 1) for f, s in (("A", (4, 30)), ("B", (20, 4)))
        }
        (tmp_path / name).mkdir()
        save_file(factors, tmp_path / name / "adapter_model.safetensors")
        updates.append(np.array([factors[f"m{i}.lora_B.weight"] @ factors[f"m{i}.lora_A.weight"] for i in (0, 1)]))
    (spectrum, _), (distance,) = compare_adapters("F1", {name: tmp_path / name for name in "ab"})
    assert spectrum.singular_values["m1"] == pytest.approx(np.linalg.svd(updates[0][1])[1][:4], rel=1e-4)
    one, other, apart = map(np.linalg.norm, (*updates, updates[0] - updates[1]))
    assert (distance.relative, distance.cosine) == pytest.approx(
        (2 * apart / (one + other), np.vdot(*updates) / one / other)
    )


def test_tracing_finds_the_first_block_in_which_two_fits_differ(make, tmp_path):
    from safetensors.numpy import load_file, save_file

    (detector := make()).fit(pool := Pool(tmp_path), 42)
    for name in "ab":
        (tmp_path / name).mkdir()
        detector.save(tmp_path / name)
    adapters = load_file(file := tmp_path / "b/adapter_model.safetensors")
    save_file({key: value * (0 if "blocks.1." in key else 1) for key, value in adapters.items()}, file)
    found = detector.compare_fits([tmp_path / name for name in "aba"], {"latents": pool.latents[:1]}, np.array([3]))
    (differences,), (errors,) = found["differences"], found["errors"]
    assert ((differences[0, 1] > 0).tolist(), differences[0, 2].any()) == ([False, True, True], False)
    assert errors[0] == errors[2] == detector.score({"latents": pool.latents[:1]}, np.array([3])).mean() != errors[1]


def test_a_study_of_the_lora_path_runs_and_is_analysed(weights, own_cohort, warm, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,annotation,fold,mpp\ns0.png,clean,A,1\ns1.png,masks/s1.png,B,1")
    layout = ", ".join(f"{key} = {json.dumps(value)}" for key, value in SMALL_EMBEDDER.items())
    paths = ", ".join(f'{name} = "{path}"' for name, path in weights.items())
    params = f"steps = 2, rate = 0.01, embedder_layout = {{ {layout} }}, {paths}"
    arm = f'detector = "diffusion:pixcell", params = {{ {params} }}'
    (tmp_path / "study.toml").write_text(
        f'dataset = "six"\narms.old = {{ {arm}, pool = "saturation" }}\narms.new = {{ {arm}, pool = "entropy" }}\n'
        'analysis = { baseline = "old", candidate = "new" }'
    )
    assert len(cleanslide.run(tmp_path, out=tmp_path / "out", overlays=False).results) == 2
    shards = sorted(warm.glob("tiles/*/*"))
    found = cleanslide.analyse(tmp_path, out=tmp_path / "out")
    assert sorted(warm.glob("tiles/*/*")) == shards
    assert [(each.group, each.patches, len(each.between_pools)) for each in found.profiles] == [
        ("rejected", 5, 3),
        ("shared", 5, 3),
    ]
    assert [(each.fit, len(each.singular_values)) for each in found.spectra[:2]] == [
        ("old, seed 42", 24),
        ("new, seed 42", 24),
    ]
    assert [(path.name, Image.open(path).width > 500) for path in found.figures] == [
        ("activations.png", True),
        ("spectra.png", True),
    ]
    cleanslide.cache_usage(prune=True, parts=["models"])
    assert "lacks the fits of old, seed 42" in cli("analyse", tmp_path, "--out", tmp_path / "out").stderr
