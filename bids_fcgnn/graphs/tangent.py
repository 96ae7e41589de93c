"""The tangent space of correlation matrices at a reference."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

# Pairwise pooling of runs with dead regions can leave a matrix slightly indefinite.
SMALLEST_EIGENVALUE = 1e-4


def shrink(connectomes: Tensor, shrinkage: float) -> Tensor:
    """Move each matrix towards the identity. A dead region counts as correlated with nothing."""
    shrunk = connectomes.nan_to_num(0.0).mul_(1 - shrinkage)
    shrunk.diagonal(dim1=-2, dim2=-1).fill_(1.0)
    return shrunk


def _map_eigenvalues(matrices: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    mapped: Tensor = (vectors * function(values.clamp(min=SMALLEST_EIGENVALUE)).unsqueeze(-2)) @ vectors.mT
    return mapped


def reference_whitener(chunks: Iterable[Tensor], shrinkage: float) -> Tensor:
    """Return R^-1/2, where the reference R is the arithmetic mean of the shrunk matrices."""
    sums, counts = zip(*((shrink(chunk, shrinkage).sum(dim=0).double(), len(chunk)) for chunk in chunks), strict=True)
    return _map_eigenvalues(torch.stack(sums).sum(dim=0) / sum(counts), torch.rsqrt).float()


def to_tangent(connectomes: Tensor, whitener: Tensor, shrinkage: float) -> Tensor:
    """log(R^-1/2 C R^-1/2) for each shrunk matrix C. Entries that were missing stay NaN."""
    tangent = _map_eigenvalues(whitener @ shrink(connectomes, shrinkage) @ whitener, torch.log)
    return tangent.masked_fill_(connectomes.isnan(), torch.nan)
