"""Ridge regression on connectivity: the `ridge` and `tangent` baselines."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from bids_fcgnn.estimators.edges import apply_edges, fit_edges
from bids_fcgnn.learning.calibration import calibrated, fit_calibration
from bids_fcgnn.learning.cohort import Cohort
from bids_fcgnn.learning.contract import Estimator, Labels, Progress, State, part, prefixed
from bids_fcgnn.learning.kernel_ridge import solve_ridge


@dataclass(kw_only=True, eq=False, repr=False)
class PearsonRidge(Estimator):
    """Kernel ridge on the Pearson edges of all scales. It is stored as weights, so it holds no one's data."""

    @property
    def _shrinkage(self) -> float | None:
        return None

    def _fit(self, cohort: Cohort, labels: Labels, progress: Progress) -> State:
        fitted, scales = fit_edges(cohort, self._shrinkage, self._device)
        flat = [edges.flatten(1) for edges in scales]
        kernel = torch.stack([(edges @ edges.T).double() for edges in flat]).sum(dim=0)
        solution, held_out = self._solve(kernel.cpu().numpy(), labels, cohort.families)
        dual = torch.tensor(solution, dtype=torch.float32, device=self._device)
        state = fitted | {f"weights.{scale}": (dual.T @ edges).cpu().numpy() for scale, edges in enumerate(flat)}
        if self._is_calibrated(labels):
            state |= prefixed("calibration", fit_calibration(held_out, labels))
        return state

    def _is_calibrated(self, labels: Labels) -> bool:
        return labels.classes is not None

    def _solve(
        self, kernel: NDArray[np.float64], labels: Labels, families: NDArray[np.intp]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each person's dual weights, and their scores from a fit without their family."""
        solution = solve_ridge(kernel, labels.standardised, families)
        return solution.dual, solution.held_out

    def _outputs(self, cohort: Cohort) -> NDArray[np.float64]:
        scores = [
            edges.flatten(1) @ torch.tensor(self.state_[f"weights.{scale}"], device=self._device).T
            for scale, edges in enumerate(apply_edges(cohort, self.state_, self._device))
        ]
        return calibrated(torch.stack(scores).double().sum(dim=0).cpu().numpy(), part("calibration", self.state_))


@dataclass(kw_only=True, eq=False, repr=False)
class TangentRidge(PearsonRidge):
    """The same ridge on tangent-space edges."""

    #: How far each correlation matrix is moved towards the identity.
    shrinkage: float = 0.5

    def check_settings(self, scales: int) -> None:
        super().check_settings(scales)
        self._require(0 < self.shrinkage < 1, "shrinkage", "between 0 and 1")

    @property
    def _shrinkage(self) -> float | None:
        return self.shrinkage

    @property
    def shared_features(self) -> str:
        return "tangent"

    @property
    def relative_cost(self) -> float:
        return 10.0
