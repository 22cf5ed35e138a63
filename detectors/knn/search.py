"""Exact search for each query's largest inner product, by whichever way is fastest on this machine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Search = Callable[[np.ndarray], np.ndarray]  # From (n, width) queries to n rows of the bank.

_WORTH_PYTORCH = 2_000_000  # Numbers in the bank. Under that, FAISS is done before PyTorch is imported.
_CHUNK = 256
_TOGETHER = 16  # Queries that are ranked against the same rows. Neighbours have most of theirs in common.
_SPARE = 8  # Columns.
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
    The last term is the same for all rows. The middle one rides along in three more columns, which hold it exactly.
    """
    import torch

    count, width = bank.shape
    mean = torch.from_numpy(bank[:: 1 + count // _CHUNK].mean(axis=0))
    rough = torch.zeros(count, width + _SPARE, dtype=torch.bfloat16)
    longest = rounded = 0.0
    for start in range(0, count, _CHUNK):
        rows, stored = torch.tensor(bank[start : start + _CHUNK]).sub_(mean), rough[start : start + _CHUNK]
        stored[:, :width], rest = rows, rows @ mean
        for column in range(width, width + 3):
            stored[:, column] = rest
            rest -= stored[:, column]
        longest = max(longest, rows.norm(dim=1).max().item())
        rounded = max(rounded, rows.sub_(stored[:, :width]).norm(dim=1).max().item())
    products = torch.empty(0, dtype=torch.bfloat16)  # Kept, since fresh memory costs more than the product does.

    def search(given: np.ndarray) -> np.ndarray:
        queries = torch.tensor(given)
        exact = queries - mean
        centred = torch.nn.functional.pad(exact, (0, _SPARE), value=1).bfloat16()
        best = torch.mm(centred, rough.T, out=products.resize_(len(given), count)).amax(dim=1).float()
        # Cauchy and Schwarz, for the rounding of queries and rows; then that of the sums, and of storing them.
        lengths = exact.norm(dim=1)
        error = (exact - centred[:, :width]).norm(dim=1) * (longest + rounded) + lengths * rounded
        error += 2.0**-23 * width * (lengths + mean.norm()) * longest + _ROUNDING * best.abs()
        bar = (best - 2.05 * error).bfloat16()  # Rounded up, it still has below it no number that was above.
        groups = zip(queries.split(_TOGETHER), products.sub_(bar[:, None]).split(_TOGETHER), strict=True)
        return np.concatenate(
            [ranked(few, np.flatnonzero(ahead.amax(dim=0).float().numpy() >= 0)) for few, ahead in groups]
        )

    def ranked(queries: torch.Tensor, rows: np.ndarray) -> np.ndarray:
        parts = (bank[rows[start : start + _CHUNK]] for start in range(0, len(rows), _CHUNK))
        return rows[torch.cat([torch.from_numpy(part) @ queries.T for part in parts]).numpy().argmax(axis=0)]

    return search
