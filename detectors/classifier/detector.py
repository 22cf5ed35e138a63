"""Tells tumour patches from normal ones. The presets in detector.toml choose the model."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch
    from pretrained import Pretrained

MODELS = ("subtle", "simple", "attention", "head", "tuned", "probe")
_WEIGHTS = "model.safetensors"


class Detector:
    def __init__(
        self,
        model: str,
        rate: float,
        epochs: int,
        batch: int,
        patience: int,
        plateau: int,
        architecture: str | None = None,
        backbone: Path | None = None,
        layout: dict[str, Any] | None = None,
        input_px: int | None = None,
    ) -> None:
        if model not in MODELS:
            raise ValueError(f"model is '{model}', and must be one of {', '.join(MODELS)}")
        self.model, self.schedule = model, (rate, epochs, batch, patience, plateau)
        self.source = architecture, backbone, layout or {}, input_px

    @cached_property
    def device(self) -> "torch.device":
        import torch

        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def pretrained(self) -> "Pretrained":
        from pretrained import Pretrained

        architecture, weights, *rest = self.source
        if not (architecture and weights):
            raise ValueError(f"the model '{self.model}' needs an architecture and a backbone")
        return self._placed(Pretrained(architecture, weights, *rest).eval())  # type: ignore[arg-type]

    def _placed(self, network: Any) -> Any:
        import torch

        return network.to(self.device, memory_format=torch.channels_last)

    def _tensor(self, given: Any) -> "torch.Tensor":
        import torch

        return torch.from_numpy(given["features"] if isinstance(given, dict) else given).to(self.device)

    def _new_network(self, width: int) -> Any:
        """`width` is that of the encoded features, for a model that has them."""
        import networks
        from torch import nn

        if self.model in networks.SMALL:
            return self._placed(networks.small(self.model))
        if self.model == "tuned":
            return self._placed(nn.Sequential(self.pretrained.tune_the_end(), networks.head(self.pretrained.width)))
        return self._placed((networks.probe if self.model == "probe" else networks.head)(width))

    def encode_features(self, patches: np.ndarray) -> np.ndarray:
        return self.pretrained(self._tensor(patches)).cpu().numpy()

    def fit(self, train: Any, validation: Any, seed: int) -> None:
        import torch
        import training

        schedule, self.width = training.Schedule(*self.schedule), self._tensor(train[:1]).shape[-1]
        torch.manual_seed(seed)
        self.network = self._new_network(self.width)
        if self.model == "probe":
            self.network[0].measure(self._tensor(train[i : i + 256]).cpu() for i in range(0, len(train), 256))
        self.history = training.fit(self.network, train, validation, self._tensor, schedule, seed)

    def score(self, patches: Any, seeds: np.ndarray) -> np.ndarray:
        import torch

        with torch.no_grad():
            return self.network.eval()(self._tensor(patches))[:, 0].cpu().numpy()

    def save(self, folder: Path) -> None:
        from safetensors.torch import save_file

        save_file({name: each.contiguous() for name, each in self.network.state_dict().items()}, folder / _WEIGHTS)
        (folder / "fit.json").write_text(json.dumps({"width": self.width, "epochs": self.history}, indent=2))

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        self.network = self._new_network(json.loads((folder / "fit.json").read_text())["width"])
        self.network.load_state_dict(load_file(folder / _WEIGHTS))
