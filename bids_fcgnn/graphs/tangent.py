"""The tangent space of correlation matrices at a reference."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Pairwise pooling of runs with dead regions can leave a matrix slightly indefinite.
SMALLEST_EIGENVALUE = 1e-4


def shrink(connectomes: Tensor, shrinkage: float) -> Tensor:
    """Move each matrix towards the identity. A dead region counts as correlated with nothing."""
    shrunk = connectomes.nan_to_num(0.0).mul_(1 - shrinkage)
    shrunk.diagonal(dim1=-2, dim2=-1).fill_(1.0)
    return shrunk


class _Logarithm(torch.autograd.Function):
    """The logarithm of symmetric matrices. Torch's gradient of `eigh` divides by the gaps between eigenvalues."""

    @staticmethod
    def forward(context: Any, matrices: Tensor) -> Tensor:
        values, vectors = _eigh(matrices)
        context.save_for_backward(values, vectors)
        return (vectors * values.log().unsqueeze(-2)) @ vectors.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        values, vectors = context.saved_tensors
        # (log a − log b) / (a − b), written so that it holds where a = b.
        excess = values.unsqueeze(-1) / values.unsqueeze(-2) - 1
        slopes = torch.where(excess == 0, 1.0, excess.log1p() / excess) / values.unsqueeze(-2)
        result: Tensor = vectors @ (slopes * (vectors.mT @ gradient @ vectors)) @ vectors.mT
        return result


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrices)
    return values.clamp(min=SMALLEST_EIGENVALUE), vectors


def reference_whitener(chunks: Iterable[Tensor], shrinkage: float) -> Tensor:
    """Return R^-1/2, where the reference R is the arithmetic mean of the shrunk matrices."""
    sums, counts = zip(*((shrink(chunk, shrinkage).sum(dim=0).double(), len(chunk)) for chunk in chunks), strict=True)
    values, vectors = _eigh(torch.stack(sums).sum(dim=0) / sum(counts))
    return ((vectors * values.rsqrt()) @ vectors.mT).float()


def to_tangent(connectomes: Tensor, whitener: Tensor, shrinkage: float) -> Tensor:
    """log(R^-1/2 C R^-1/2) for each shrunk matrix C. Entries that were missing stay NaN."""
    whitened = whitener @ shrink(connectomes, shrinkage) @ whitener
    tangent: Tensor = _Logarithm.apply(whitened)  # type: ignore[no-untyped-call]
    return tangent.masked_fill_(connectomes.isnan(), torch.nan)
