"""Dropout for inputs so large that drawing a mask would cost more than the layer it feeds."""

import torch
from torch import Tensor

WINDOWS = 1 << 16


class WindowDropout:
    """Inverted dropout whose masks are random windows into one long mask, drawn once.

    All draws come from a CPU generator, so the masks are the same on every device.
    """

    def __init__(self, size: int, rate: float, generator: torch.Generator, device: torch.device) -> None:
        kept = torch.rand(size + WINDOWS, generator=generator) >= rate
        self.windows = (kept / (1 - rate)).to(device).unfold(0, size, 1)
        self.generator = generator

    def __call__(self, batch: Tensor) -> Tensor:
        """Mask each item of a batch, in place."""
        starts = torch.randint(WINDOWS, (len(batch),), generator=self.generator).tolist()
        torch._foreach_mul_(batch.flatten(1).unbind(), [self.windows[start] for start in starts])
        return batch
