"""From predictions to the rows of the metrics and scores tables."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.learning.metrics import (
    Predictions,
    resample_weights,
    resampled_metrics,
    resampled_within_site,
    with_interval,
)
from bids_fcgnn.records import Figure, Target

Figures = tuple[Figure, ...]


def positive_index(target: Target) -> int | None:
    return target.classes.index(target.positive_class) if target.positive_class else None


def as_reported(target: Target, value: Any) -> float | str:
    """Turn an observed value or class index into what tables show."""
    return target.classes[int(value)] if target.classes else float(value)


def prediction_of(target: Target, values: NDArray[np.float64]) -> tuple[float | str, float | None]:
    """Return a person's `predicted` and `probability`, from their value or class probabilities."""
    if not target.classes:
        return float(values[0]), None
    best, positive = int(values.argmax()), positive_index(target)
    return target.classes[best], float(values[best if positive is None else positive])


def _figures(model: str, predictions: Predictions, weights: NDArray[np.float64]) -> list[Figure]:
    metrics = resampled_metrics(predictions, weights)
    return [Figure(model, name, *with_interval(resampled), weights.shape[1]) for name, resampled in metrics.items()]


def measure(
    models: Mapping[str, Predictions], sites: NDArray[np.str_], families: NDArray[Any], seed: int
) -> tuple[Figures, dict[str, Figures], Figures]:
    """Return the figures overall, per site, and within site. All models are measured on the same resamples."""
    weights = resample_weights(families, seed)
    names, placed = sorted(set(sites.tolist()) - {""}), sites != ""
    overall, within = [], []
    by_site: dict[str, list[Figure]] = defaultdict(list)
    for model, predictions in models.items():
        overall += _figures(model, predictions, weights)
        for site in names:
            by_site[site] += _figures(model, predictions[sites == site], weights[:, sites == site])
        if len(names) > 1:
            metric, resampled = resampled_within_site(predictions[placed], sites[placed], weights[:, placed])
            within.append(Figure(model, metric, *with_interval(resampled), int(placed.sum())))
    return tuple(overall), {site: tuple(figures) for site, figures in by_site.items()}, tuple(within)
