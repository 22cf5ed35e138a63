"""Random weights in the layout that the hub has PixCell, its autoencoder and UNI2-h in."""

import importlib.util
import json
import sys
import tomllib

from makers import ROOT, tuner

FOLDER = ROOT / "detectors/diffusion"
PIXCELL = tomllib.loads((FOLDER / "detector.toml").read_text())["presets"]["pixcell"]
TRANSFORMER = {
    "attention_head_dim": 72,
    "num_attention_heads": 16,
    "num_layers": 28,
    "cross_attention_dim": 1152,
    "caption_channels": 1536,
    "in_channels": 16,
    "out_channels": 32,
    "patch_size": 2,
    "sample_size": 128,
    "interpolation_scale": 2,
    "use_additional_conditions": False,
}
SMALL_TRANSFORMER = TRANSFORMER | {
    "attention_head_dim": 8,
    "num_attention_heads": 4,
    "num_layers": 3,
    "cross_attention_dim": 32,
    "caption_channels": 24,
    "sample_size": 16,
}
SMALL_EMBEDDER = PIXCELL["embedder_layout"] | {"depth": 1, "num_heads": 2, "embed_dim": 24, "patch_size": 56}


def write_transformer(folder, config):
    import torch
    from diffusers import PixArtTransformer2DModel
    from safetensors.torch import save_file

    torch.manual_seed(0)
    state = PixArtTransformer2DModel(**config).state_dict()
    state["caption_projection.uncond_embedding"] = torch.randn(16, config["caption_channels"])
    folder.mkdir(parents=True)
    save_file(state, folder / "diffusion_pytorch_model.safetensors")
    own = {"_class_name": "PixCellTransformer2DModel", "caption_num_tokens": 16}
    (folder / "config.json").write_text(json.dumps(config | own))
    return folder


def write_autoencoder(folder, widths, layers):
    from diffusers import AutoencoderKL

    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=widths,
        layers_per_block=layers,
        norm_num_groups=min(32, widths[0]),
        mid_block_add_attention=layers > 1,
        latent_channels=16,
        scaling_factor=1.5305,
        shift_factor=0.0609,
        use_quant_conv=False,
        use_post_quant_conv=False,
    ).save_pretrained(folder)
    return folder


def write_embedder(path, layout):
    import timm
    import torch

    model = timm.create_model(**layout, num_classes=0, mlp_layer=timm.layers.SwiGLUPacked, act_layer=torch.nn.SiLU)
    torch.save(model.state_dict(), path)
    return path


def pixcell(monkeypatch, **settings):
    """The detector in this process, as the preset makes it, but giving its raw errors."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location("diffusion_detector", FOLDER / "detector.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    params = {
        key: value
        for key, value in PIXCELL.items()
        if key not in ("weights", "encoders", "training_data", "gpu_memory_gb")
    }
    return module.Detector(**params | {"smooth": 0, "tuner": tuner()} | settings)
