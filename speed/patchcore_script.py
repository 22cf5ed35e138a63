"""The script that a researcher would write for the kNN study, on anomalib's PatchCore and OpenSlide.

It is handed the patches and windows, and stops at the score maps. Our side also finds tissue, counts and reports.
"""

from functools import cache

import numpy as np
import openslide
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

MEAN, SD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.no_grad()
def score_maps(fits, weights, keep_features):
    """A fit is its patches, as (path, corner), and its held-out windows by path. Yields each fit's maps by path."""
    model = PatchcoreModel(["layer3"], "resnet18", pre_trained=False, num_neighbors=1).eval()
    network, state = model.feature_extractor.feature_extractor, load_file(weights)
    network.load_state_dict({name: state[name] for name in network.state_dict()})
    opened = cache(openslide.OpenSlide)

    def vectors(path, corner):
        patch = opened(path).read_region(corner, 0, (1024, 1024)).convert("RGB")
        boxes = [(x, y, x + 256, y + 256) for y in range(0, 1024, 256) for x in range(0, 1024, 256)]
        crops = np.stack([patch.crop(box).resize((224, 224), Image.Resampling.BILINEAR) for box in boxes])
        images = ((torch.from_numpy(crops) / 255 - MEAN) / SD).permute(0, 3, 1, 2).contiguous()
        pooled = functional.adaptive_avg_pool2d(model.feature_extractor(images)["layer3"], 4)
        return model.reshape_embedding(functional.normalize(pooled, dim=1))

    features = cache(vectors) if keep_features else vectors
    for patches, held_out in fits:
        model.memory_bank, maps = torch.vstack([features(*patch) for patch in patches]), {}
        for path, windows in held_out.items():
            total, count = np.zeros((2, *(side // 8 for side in opened(path).dimensions[::-1])))
            for x, y in windows:
                distances, _ = model.nearest_neighbors(features(path, (x, y)), 1)
                grid = (distances**2 / 2).reshape(4, 4, 4, 4).swapaxes(1, 2).reshape(16, 16).numpy()
                cells = np.s_[y // 8 : y // 8 + 128, x // 8 : x // 8 + 128]
                total[cells] += grid.repeat(8, 0).repeat(8, 1)
                count[cells] += 1
            maps[path] = np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)
        yield maps
