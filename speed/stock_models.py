"""PixCell and UNI2-h as diffusers, peft and timm run them when left to their defaults, in float32."""

import numpy as np
import timm
import torch
from diffusers import AutoencoderKL, DDPMScheduler, PixArtTransformer2DModel
from peft import LoraConfig, get_peft_model
from PIL import Image
from safetensors.torch import load_file

from checkpoints import PIXCELL, TRANSFORMER


class PixCell:
    def __init__(self, folder):
        state = load_file(folder / "diffusion_pytorch_model.safetensors", "cuda")
        self.null = state.pop("caption_projection.uncond_embedding")[None]
        with torch.device("cuda"):
            model = PixArtTransformer2DModel(**TRANSFORMER)
        model.load_state_dict(state)
        self.model = get_peft_model(
            model, LoraConfig(r=16, lora_alpha=16, target_modules=["to_q", "to_k", "to_v", "to_out.0"])
        )
        self.model.cuda()
        self.optimiser = torch.optim.AdamW([each for each in self.model.parameters() if each.requires_grad], 1e-5)
        self.schedule = DDPMScheduler(1000, 1e-4, 0.02, "linear")

    def errors(self, posterior, timestep):
        mean, deviation = torch.from_numpy(posterior).cuda()[:, None]
        noise, timestep = torch.randn_like(mean), torch.tensor([timestep], device="cuda")
        noisy = self.schedule.add_noise((mean + deviation * torch.randn_like(mean) - 0.0609) * 1.5305, noise, timestep)
        return (self.model(noisy, self.null, timestep, {}).sample[:, :16] - noise).square().mean(dim=1)[0]

    @torch.no_grad()
    def score(self, posteriors):
        return np.stack([self.errors(each, 800).cpu().numpy() for each in posteriors])

    def step(self, posteriors):
        self.optimiser.zero_grad()
        losses = []
        for timestep, posterior in zip((100, 400, 700, 900), posteriors, strict=True):
            losses.append(loss := self.errors(posterior, timestep).mean() / 4)
            loss.backward()
        self.optimiser.step()
        return sum(losses).item()


class Autoencoder:
    def __init__(self, folder):
        self.model = AutoencoderKL.from_pretrained(folder).cuda()

    @torch.no_grad()
    def posteriors(self, windows):
        found = self.model.encode(torch.from_numpy(windows).cuda().permute(0, 3, 1, 2).contiguous() / 127.5 - 1)
        return torch.stack([found.latent_dist.mean, found.latent_dist.std], dim=1).cpu().numpy()


class Uni2h:
    def __init__(self, weights):
        layout = PIXCELL["embedder_layout"] | {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
        with torch.device("cuda"):
            self.model = timm.create_model(**layout, num_classes=0, dynamic_img_size=True).eval()
        self.model.load_state_dict(torch.load(weights, "cuda"))

    @torch.no_grad()
    def vectors(self, tiles):
        small = np.stack([Image.fromarray(tile).resize((224, 224), Image.Resampling.BILINEAR) for tile in tiles])
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device="cuda")
        images = ((torch.from_numpy(small).cuda() / 255 - mean) / deviation).permute(0, 3, 1, 2)
        tokens = self.model.forward_features(images)[:, 9:].unflatten(1, (4, 4, 4, 4))
        return torch.nn.functional.normalize(tokens.mean(dim=(2, 4)), dim=-1).cpu().numpy()
