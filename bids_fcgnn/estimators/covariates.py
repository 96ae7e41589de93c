"""The `covariates` baseline: what can be predicted without the brain."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.learning.calibration import calibrated, fit_calibration
from bids_fcgnn.learning.cohort import Cohort
from bids_fcgnn.learning.contract import Estimator, Labels, Progress, State, part, prefixed
from bids_fcgnn.learning.kernel_ridge import solve_ridge


@dataclass(kw_only=True, eq=False, repr=False)
class CovariateRidge(Estimator):
    """Ridge regression on standardised numbers and on an indicator for each level of a category.

    A missing value, or a level that no training person had, takes the training mean.
    """

    needs: ClassVar[str] = "covariates"

    def _fit(self, cohort: Cohort, labels: Labels, progress: Progress) -> State:
        names = sorted(cohort.covariates)
        state: State = {"names": np.array(names, dtype=str)}
        for index, name in enumerate(names):
            state |= prefixed(f"covariate.{index}", _fit_encoding(cohort.covariates[name]))
        design = _design(cohort, state)
        solution = solve_ridge(design @ design.T, labels.standardised, cohort.families)
        state["weights"] = design.T @ solution.dual
        if labels.classes is not None:
            state |= prefixed("calibration", fit_calibration(solution.held_out, labels))
        return state

    def _outputs(self, cohort: Cohort) -> NDArray[np.float64]:
        return calibrated(_design(cohort, self.state_) @ self.state_["weights"], part("calibration", self.state_))


def _fit_encoding(values: NDArray[Any]) -> State:
    if values.dtype.kind in "biuf":
        known = values[np.isfinite(values)].astype(np.float64)
        if len(np.unique(known)) < 2:
            return {"mean": np.zeros(1), "scale": np.full(1, np.inf)}
        return {"mean": known.mean(keepdims=True), "scale": known.std(keepdims=True)}
    levels, counts = np.unique(values[values != ""].astype(str), return_counts=True)
    return {"levels": levels, "mean": counts / max(1, counts.sum())}


def _encode(values: NDArray[Any] | None, encoding: State, people: int) -> NDArray[np.float64]:
    if values is None:
        return np.zeros((people, len(encoding["mean"])))
    if "levels" in encoding:
        indicators = values.astype(str)[:, None] == encoding["levels"]
        return np.asarray((indicators - encoding["mean"]) * indicators.any(axis=1, keepdims=True))
    return np.asarray(np.nan_to_num((values.astype(np.float64)[:, None] - encoding["mean"]) / encoding["scale"]))


def _design(cohort: Cohort, state: State) -> NDArray[np.float64]:
    blocks = [
        _encode(cohort.covariates.get(name), part(f"covariate.{index}", state), len(cohort))
        for index, name in enumerate(state["names"].tolist())
    ]
    return np.hstack([np.empty((len(cohort), 0)), *blocks])
