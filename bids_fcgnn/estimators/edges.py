"""Edge features, Pearson or tangent, centred and scaled on the training people."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor

from bids_fcgnn.graphs.tangent import reference_whitener, to_tangent
from bids_fcgnn.learning.cohort import Cohort, connectome_chunks, shared
from bids_fcgnn.learning.contract import State, part, prefixed


def stack(chunks: Iterable[Tensor], cohort: Cohort, scale: int, device: torch.device) -> Tensor:
    """Join chunks of people without ever holding the cohort twice."""
    stacked = torch.empty(len(cohort), cohort.regions[scale], cohort.regions[scale], device=device)
    start = 0
    for chunk in chunks:
        stacked[start : start + len(chunk)] = chunk
        start += len(chunk)
    return stacked


def _raw_edges(cohort: Cohort, scale: int, fitted: State, device: torch.device) -> Tensor:
    chunks = connectome_chunks(cohort, scale, device)
    if "whitener" in fitted:
        whitener, shrinkage = torch.tensor(fitted["whitener"], device=device), fitted["shrinkage"].item()
        chunks = (to_tangent(chunk, whitener, shrinkage) for chunk in chunks)
    return stack(chunks, cohort, scale, device)


def _centre(edges: Tensor, mean: Tensor) -> Tensor:
    """Subtract the mean in place. A missing edge takes the mean, and the diagonal is zero."""
    edges.sub_(mean).nan_to_num_(0.0).diagonal(dim1=1, dim2=2).zero_()
    return edges


def _fit_scale(cohort: Cohort, scale: int, shrinkage: float | None, device: torch.device) -> tuple[State, Tensor]:
    fitted: State = {}
    if shrinkage is not None:
        whitener = reference_whitener(connectome_chunks(cohort, scale, device), shrinkage)
        fitted = {"whitener": whitener.cpu().numpy(), "shrinkage": torch.tensor([shrinkage]).double().numpy()}
    edges = _raw_edges(cohort, scale, fitted, device)
    total, present = torch.zeros_like(edges[0]), torch.zeros_like(edges[0])
    for person in edges:
        total += person.nan_to_num(0.0)
        present += person.isfinite()
    # An edge that no training person has stays NaN, so it is zero for new people too.
    mean = total / present
    spread = torch.linalg.vector_norm(_centre(edges, mean), dim=2).square().mean().div(edges.shape[2]).sqrt()
    spread = torch.where(spread > 0, spread, 1.0).reshape(1)
    return fitted | {"mean": mean.cpu().numpy(), "spread": spread.cpu().numpy()}, edges.div_(spread)


def fit_edges(cohort: Cohort, shrinkage: float | None, device: torch.device) -> tuple[State, list[Tensor]]:
    """Fit the features on training people, in tangent space unless `shrinkage` is None.

    Returns what was fitted, and the features (people, regions, regions) of each scale. Other estimators
    share the features: do not change them in place.
    """

    def compute() -> tuple[State, list[Tensor]]:
        scales = [_fit_scale(cohort, scale, shrinkage, device) for scale in range(len(cohort.regions))]
        state: State = {}
        for scale, (fitted, _) in enumerate(scales):
            state |= prefixed(f"edges.{scale}", fitted)
        return state, [edges for _, edges in scales]

    return shared(cohort, ("fitted edges", shrinkage, device), compute)


def apply_edges(cohort: Cohort, state: State, device: torch.device) -> list[Tensor]:
    """Return the features of new people under what `fit_edges` fitted."""
    digest = hashlib.sha256()
    for _, array in sorted(part("edges", state).items()):
        digest.update(array.tobytes())
    key = ("applied edges", device)
    # Only the latest is kept: a cohort that is scored by many fold models must not pile them up.
    if cohort.derived.get(key, (None,))[0] != digest.digest():
        scales = []
        for scale in range(len(cohort.regions)):
            fitted = part(f"edges.{scale}", state)
            edges = _centre(_raw_edges(cohort, scale, fitted, device), torch.tensor(fitted["mean"], device=device))
            scales.append(edges.div_(fitted["spread"].item()))
        cohort.derived[key] = (digest.digest(), scales)
    return list(cohort.derived[key][1])


def tangent_edges(connectomes: Tensor, state: State) -> Tensor:
    """Return what `apply_edges` gives at the first scale, for matrices whose gradient is wanted."""
    fitted = {name: torch.tensor(array, device=connectomes.device) for name, array in part("edges.0", state).items()}
    tangent = to_tangent(connectomes, fitted["whitener"], fitted["shrinkage"].item())
    return _centre(tangent, fitted["mean"]) / fitted["spread"]
