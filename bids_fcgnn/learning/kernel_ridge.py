"""Ridge regression in its dual form, with the penalty chosen inside the training set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Relative to the kernel's mean diagonal, so one grid serves any number of features.
PENALTIES = np.logspace(-3, 3, 25)


@dataclass(frozen=True)
class RidgeSolution:
    """The weights are featuresᵀ @ `dual`. `held_out` is each person's score from a fit without their family."""

    dual: NDArray[np.float64]
    held_out: NDArray[np.float64]
    penalty: float


def solve_ridge(kernel: NDArray[np.float64], targets: NDArray[np.float64], families: NDArray[Any]) -> RidgeSolution:
    """Fit centred targets on the kernel of centred features, with a free intercept.

    The penalty with the least leave-one-family-out error is taken. That error has a closed form: with
    G = (K + λI)⁻¹ restricted to the space orthogonal to the intercept, a family's held-out residuals are
    G[family, family]⁻¹ (G y)[family]. One eigendecomposition serves every penalty.
    """
    people = len(kernel)
    size = float(np.trace(kernel)) / people or 1.0
    # Lifting the constant direction above all others makes it the last eigenvector, which is then dropped.
    centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1, keepdims=True) + kernel.mean()
    values, vectors = np.linalg.eigh(centred + 2 * size)
    values, vectors = values[:-1].clip(min=0), vectors[:, :-1]
    rotated = vectors.T @ targets
    blocks = _families_by_size(families)
    best, least_error = None, np.inf
    for penalty in PENALTIES * size:
        inverse = 1 / (values + penalty)
        dual = vectors @ (inverse[:, None] * rotated)
        residuals = np.empty_like(targets)
        for members in blocks:
            rows = vectors[members]
            residuals[members] = np.linalg.solve((rows * inverse) @ rows.transpose(0, 2, 1), dual[members])
        if (error := np.square(residuals).sum()) < least_error:
            best, least_error = RidgeSolution(dual, targets - residuals, float(penalty)), error
    assert best is not None
    return best


def _families_by_size(families: NDArray[Any]) -> list[NDArray[np.intp]]:
    """For each family size, the members of all such families: (families, size)."""
    _, codes, sizes = np.unique(families, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return [np.arange(len(codes))[:, None]]
    order = np.argsort(codes, kind="stable")
    return [order[sizes[codes[order]] == size].reshape(-1, size) for size in np.unique(sizes)]
