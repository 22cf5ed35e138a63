"""What the worker does about a GPU: noticing when none is used, and when it is full."""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Callable

import numpy as np

_FULL = re.compile(r"OutOfMemory|out of memory|RESOURCE_EXHAUSTED|cudaMalloc|ALLOC_FAILED")


def insist_on_gpu() -> None:
    """Libraries fall back on the CPU without a word."""
    torch = sys.modules.get("torch")
    if torch and not torch.cuda.is_available():
        raise RuntimeError(f"a GPU was asked for, but PyTorch {torch.__version__} sees none. Is it a CUDA build?")


class Halving:
    """Calls a function on parts of a batch, which halve whenever the GPU runs out of memory, and stay halved."""

    def __init__(self) -> None:
        self._size = sys.maxsize

    def __call__(self, function: Callable[[slice], np.ndarray], length: int) -> np.ndarray:
        parts, start = [], 0
        while start < length:
            size = min(self._size, length - start)
            try:
                parts.append(function(slice(start, start + size)))
                start += size
                continue
            except Exception as error:
                if size == 1 or not _FULL.search(f"{type(error).__name__} {error}"):
                    raise
            # Outside the handler, whose traceback keeps the failed call's tensors alive.
            gc.collect()
            self._size = size // 2
            print(f"cleanslide: out of GPU memory; going on with batches of {self._size}", file=sys.stderr)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
