"""The spectra of low-rank adapters, and the distances between them. No update is ever multiplied out."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cleanslide.errors import BadInput
from cleanslide.userfiles import StrictModel

ADAPTER_FILE = "adapter_model.safetensors"
_CARRIED = 0.9

Factors = dict[str, tuple[np.ndarray, np.ndarray]]  # By module: B and A, whose product is its update.


class Spectrum(StrictModel):
    fit: str
    fold: str
    folder: str  # In the cache.
    singular_values: dict[str, list[float]]  # By module.
    mean_energy: list[float]  # Each singular value's share of its module's squared norm, averaged over modules.
    median_rank: float  # How many of them it takes to carry 90% of that.


class Distance(StrictModel):
    fold: str
    fits: tuple[str, str]
    relative: float  # The Frobenius norm of the updates' difference, over their mean norm.
    cosine: float


def read_factors(folder: Path) -> Factors:
    try:
        tensors = load_file(folder / ADAPTER_FILE)
        modules = [name.removesuffix(".lora_A.weight") for name in tensors if name.endswith(".lora_A.weight")]
        pairs = {name: (tensors[f"{name}.lora_B.weight"], tensors[f"{name}.lora_A.weight"]) for name in sorted(modules)}
        return {name: (up.reshape(len(up), -1), down.reshape(len(down), -1)) for name, (up, down) in pairs.items()}
    except (SafetensorError, KeyError, TypeError) as error:
        raise BadInput(f"{folder / ADAPTER_FILE}: not LoRA adapters in peft's layout ({error}).") from None


def singular_values(up: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The singular values of B A are those of the small product of their triangular factors."""
    left, right = (np.linalg.qr(factor.astype(float)).R for factor in (up, down.T))
    return np.linalg.svd(left @ right.T, compute_uv=False)


def inner_product(one: Factors, other: Factors) -> float:
    pairs = ((one[name], other[name]) for name in one.keys() & other.keys())
    return float(sum(((b.T @ d.astype(float)) * (a @ c.T.astype(float))).sum() for (b, a), (d, c) in pairs))


def compare_adapters(fold: str, folders: Mapping[str, Path]) -> tuple[list[Spectrum], list[Distance]]:
    """Compares one fold's fits, which are given by name. A fit whose update is zero is left out."""
    adapters = {name: read_factors(folder) for name, folder in folders.items()}
    norms = {name: norm**0.5 for name, each in adapters.items() if (norm := inner_product(each, each)) > 0}
    spectra = []
    for name in norms:
        values = {module: singular_values(*pair) for module, pair in adapters[name].items()}
        rank = max(map(len, values.values()))
        energy = np.array(
            [np.pad(each**2 / (each @ each), (0, rank - len(each))) for each in values.values() if each.any()]
        )
        spectra.append(
            Spectrum(
                fit=name,
                fold=fold,
                folder=str(folders[name]),
                singular_values={module: [float(f"{v:.5g}") for v in each] for module, each in values.items()},
                mean_energy=energy.mean(axis=0).tolist(),
                median_rank=float(np.median((energy.cumsum(axis=1) < _CARRIED).sum(axis=1) + 1)),
            )
        )
    distances = []
    for one, other in combinations(norms, 2):
        product, (first, second) = inner_product(adapters[one], adapters[other]), (norms[one], norms[other])
        apart = 2 * max(0, first**2 + second**2 - 2 * product) ** 0.5 / (first + second)
        distances.append(Distance(fold=fold, fits=(one, other), relative=apart, cosine=product / first / second))
    return spectra, distances
