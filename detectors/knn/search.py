"""Exact search for each query's largest inner product, by whichever way is fastest on this machine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Search = Callable[[np.ndarray], np.ndarray]  # From (n, width) queries to n rows of the bank.

_WORTH_PYTORCH = 2_000_000  # Numbers in the bank. Under that, FAISS is done before PyTorch is imported.
_CHUNK = 4096  # Rows whose products with a window's queries stay in the processor's cache.
_GROUP = 32
_ROUNDING = 2.0**-8  # Of a number that is stored as bfloat16, at most.


def fastest_search(bank: np.ndarray) -> Search:
    if os.environ.get("CUDA_VISIBLE_DEVICES"):
        import torch

        if torch.cuda.is_available():
            return on_gpu(bank)
    return sifting(bank) if bank.size >= _WORTH_PYTORCH and has_bfloat16() else flat(bank)


def has_bfloat16() -> bool:
    return sys.platform == "linux" and "_bf16" in Path("/proc/cpuinfo").read_text()


def flat(bank: np.ndarray) -> Search:
    import faiss

    # By default FAISS takes a window of narrow vectors one query at a time, which is six times as slow.
    faiss.cvar.distance_compute_blas_threshold = 1
    index = faiss.IndexFlatIP(bank.shape[1])
    index.add(bank)
    return lambda queries: index.search(queries, 1)[1][:, 0]


def on_gpu(bank: np.ndarray) -> Search:
    import torch

    there = torch.tensor(bank, device="cuda")
    return lambda queries: (torch.tensor(queries, device="cuda") @ there.T).argmax(dim=1).cpu().numpy()


def sifting(bank: np.ndarray) -> Search:
    """bfloat16 rules out each row that is behind by more than it can err, and float32 ranks the few that are left.

    Its error goes with the vectors' lengths, so their mean m is taken off: q·b = (q - m)·(b - m) + m·(b - m) + q·m.
    The second term is each row's `lead`, and the third is the same for all rows.
    """
    import torch

    mean = torch.from_numpy(bank[:: 1 + len(bank) // _CHUNK].mean(axis=0))
    padded = len(bank) + -len(bank) % _GROUP
    rough, lead = torch.zeros(padded, bank.shape[1], dtype=torch.bfloat16), torch.full((padded,), -torch.inf)
    longest = rounded = 0.0
    for start in range(0, len(bank), _CHUNK):
        rows = torch.tensor(bank[start : start + _CHUNK]) - mean
        place = slice(start, start + len(rows))
        rough[place], lead[place] = rows, rows @ mean
        longest = max(longest, rows.norm(dim=1).max().item())
        rounded = max(rounded, (rows - rough[place]).norm(dim=1).max().item())

    def search(given: np.ndarray) -> np.ndarray:
        queries = torch.tensor(given)
        exact = queries - mean
        centred, best = exact.bfloat16(), torch.full((len(given),), -torch.inf)
        # Cauchy and Schwarz, for the rounding of the queries and of the rows; then that of the product, and of its sum.
        error = (exact - centred).norm(dim=1) * longest + centred.float().norm(dim=1) * rounded
        error += (1.1 * _ROUNDING + 2.0**-23 * bank.shape[1]) * exact.norm(dim=1) * longest + 1e-6
        kept = []
        for start in range(0, padded, _CHUNK):
            products = (rough[start : start + _CHUNK] @ centred.T).float().add_(lead[start : start + _CHUNK, None])
            best = torch.maximum(best, products.amax(dim=0))
            kept.append(products.sub_(best - 2 * error).amax(dim=1) >= 0)
        rows = torch.cat(kept).nonzero()[:, 0].numpy()
        found = [
            (torch.from_numpy(bank[rows[i : i + _CHUNK]]) @ queries.T).max(dim=0) for i in range(0, len(rows), _CHUNK)
        ]
        values, places = (torch.stack(each) for each in zip(*found, strict=True))
        chunks = values.argmax(dim=0)
        return rows[(chunks * _CHUNK + places.gather(0, chunks[None])[0]).numpy()]

    return search
