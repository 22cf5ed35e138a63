"""anomalib's PatchCore as a submission: the model is theirs, and this file only carries arrays in and out."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from safetensors.torch import load_file, save_file

MEAN, SD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Detector:
    def __init__(self, backbone: Path, max_tiles: int, coreset: float) -> None:
        self.max_tiles, self.coreset = max_tiles, coreset
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        # There is no network in a container, so the weights come from the harness.
        self.model = PatchcoreModel(["layer2", "layer3"], "resnet18", pre_trained=False, num_neighbors=1)
        network = self.model.feature_extractor.feature_extractor
        weights = load_file(backbone)
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
        self.model.to(self.device).eval()

    def images(self, tiles: np.ndarray) -> torch.Tensor:
        return ((torch.from_numpy(tiles) / 255 - MEAN) / SD).permute(0, 3, 1, 2).to(self.device)

    def fit(self, pool: Any, seed: int) -> None:
        np.random.seed(seed)  # noqa: NPY002 (anomalib draws from the global generators)
        torch.manual_seed(seed)
        self.model.training = True  # It then stores features. `train()` would unfreeze the batch norms too.
        for tile in pool.tiles(256)[: self.max_tiles]:
            self.model(self.images(tile[None]))
        self.model.subsample_embedding(self.coreset)
        self.model.eval()

    @torch.no_grad()
    def score(self, windows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        maps = []
        for window in windows:
            tiles = window.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3)
            cells = torch.nn.functional.avg_pool2d(self.model(self.images(tiles)).anomaly_map, 8)
            maps.append(cells.reshape(4, 4, 32, 32).swapaxes(1, 2).reshape(128, 128))
        return torch.stack(maps).cpu().numpy()

    def save(self, folder: Path) -> None:
        save_file({"bank": self.model.memory_bank.contiguous()}, folder / "bank.safetensors")

    def load(self, folder: Path) -> None:
        self.model.memory_bank = load_file(folder / "bank.safetensors", self.device)["bank"]
