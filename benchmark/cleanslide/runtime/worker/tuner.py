"""Runs a PyTorch detector in half precision if it asks for that, but only where the result agrees with float32."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

PRECISIONS = ("auto", "float32", "float16", "bfloat16")
# docs/precision.md has the measurements behind these two. A CPU's fast type is bfloat16, which is too coarse.
TRIED = {"cuda": "float16", "cpu": "float32"}
TOLERANCE = 0.0035

Compute = Callable[[], np.ndarray]


def disagreement(exact: np.ndarray, fast: np.ndarray) -> float:
    """Returns the error as a share of how much the rows differ, since only differences set cells apart."""
    exact = np.asarray(exact, np.float64)
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.square(fast - exact).mean() / exact.var(axis=0).mean()))


class Tuner:
    def __init__(self, sample: np.ndarray, ran: set[tuple[str, str]]) -> None:
        self.sample = sample
        self._ran = ran

    @cached_property
    def device(self) -> Any:
        import torch

        torch.backends.cudnn.allow_tf32 = False  # Its default would round a GPU's convolutions below float32.
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def upload(self, array: Any) -> Any:
        """Copies from pinned memory, so that the caller can prepare the next batch while the GPU works."""
        import torch

        tensor = torch.as_tensor(array)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor

    def tune(self, part: str, blocks: Iterable[Any], trial: Compute, precision: str, compiled: bool = False) -> Tuned:
        """`trial` runs the network on the sample. `blocks` are the modules of it that may run in half precision."""
        if precision not in PRECISIONS:
            raise ValueError(f"precision is '{precision}', and must be one of {', '.join(PRECISIONS)}")
        on_gpu, guarded = self.device.type == "cuda", precision == "auto"
        precision = TRIED[self.device.type] if guarded else precision
        tuned = Tuned(part, [*blocks], self.device.type, precision, compiled and on_gpu, self._ran)
        if precision != "float32":
            tuned.error = disagreement(trial(), tuned.fast(trial))
            print(f"cleanslide: {part} in {precision} is {tuned.error:.2%} from float32 on the sample")
            if guarded and not tuned.error <= TOLERANCE:
                tuned.precision = "float32"
            if on_gpu:
                import torch

                torch.cuda.empty_cache()  # float32 took more than the work will, and other tasks share the GPU.
        return tuned


class Tuned:
    """Called with a function that runs the network, it returns that function's result, computed faster."""

    def __init__(
        self, part: str, blocks: list[Any], device: str, precision: str, compiled: bool, ran: set[tuple[str, str]]
    ) -> None:
        self.precision, self.error = precision, 0.0
        self._part, self._blocks, self._device, self._compiled, self._ran = part, blocks, device, compiled, ran

    def __call__(self, compute: Compute) -> np.ndarray:
        self._ran.add((self._part, self.precision))
        if self.precision == "float32":
            return compute()
        result = self.fast(compute)
        # An input unlike the sample can overflow. The others keep their rows, so that no score depends on its batch.
        if (broken := ~np.isfinite(result).reshape(len(result), -1).all(axis=1)).any():
            self._ran.add((self._part, "float32"))
            result[broken] = compute()[broken]
        return result

    def fast(self, compute: Compute) -> np.ndarray:
        for block in self._blocks:
            block.forward = partial(self._forward, block)
        try:
            return compute()
        finally:
            for block in self._blocks:
                del block.forward

    def _forward(self, block: Any, *arguments: Any, **keywords: Any) -> Any:
        """The weights stay in float32, and so does all that passes from one block to the next."""
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        forward = _compile(type(block).forward) if self._compiled else type(block).forward
        names = "CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"
        fastest_first = sdpa_kernel([getattr(SDPBackend, name) for name in names], set_priority=True)
        with torch.autocast(self._device, getattr(torch, self.precision)), fastest_first:
            return forward(block, *arguments, **keywords).float()


@cache
def _compile(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles once for each class, so that a stack of equal blocks takes no longer than one."""
    import torch._dynamo
    import torch._inductor.config

    torch._dynamo.config.suppress_errors = True  # A machine with no C compiler runs the blocks as they are.
    # Otherwise kernels that round differently are picked by timing, and two processes can disagree.
    repeatable = {"deterministic": True} if hasattr(torch._inductor.config, "deterministic") else {}
    return torch.compile(forward, dynamic=False, options=dict(repeatable))
