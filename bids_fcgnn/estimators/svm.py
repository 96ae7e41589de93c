"""`roi-net`: a linear support vector machine on Pearson connectivity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC, SVR

from bids_fcgnn.estimators.linear import PearsonRidge
from bids_fcgnn.learning.contract import Labels
from bids_fcgnn.learning.folds import assign_folds, quantile_strata

# Relative to the kernel's mean diagonal, as the ridge's penalties are.
COSTS = (0.1, 1.0, 10.0, 100.0)
INNER_FOLDS = 5


@dataclass(kw_only=True, eq=False, repr=False)
class ConnectivitySVM(PearsonRidge):
    """Each class against the rest. The cost is chosen, and the scores calibrated, on folds of the training people."""

    def _is_calibrated(self, labels: Labels) -> bool:
        """The calibration's offsets also stand for the machine's own."""
        return True

    def _solve(
        self, kernel: NDArray[np.float64], labels: Labels, families: NDArray[np.intp]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        size, people = float(np.trace(kernel)) / len(kernel) or 1.0, np.arange(len(kernel))
        strata = quantile_strata(labels.standardised[:, 0], INNER_FOLDS) if labels.classes is None else labels.classes
        families = families if len(np.unique(families)) > 1 else people
        folds = assign_folds(strata, people * 0, families, INNER_FOLDS, np.random.default_rng(self.random_state))

        def held_out(cost: float) -> NDArray[np.float64]:
            scores = np.empty_like(labels.standardised)
            for test in (folds == fold for fold in np.unique(folds)):
                dual = _dual(kernel[np.ix_(~test, ~test)], labels[~test], cost / size)
                scores[test] = kernel[np.ix_(test, ~test)] @ dual
            return scores

        tried = {cost: held_out(cost) for cost in COSTS}
        best = max(
            COSTS, key=lambda cost: (tried[cost] * labels.standardised).sum() / (np.linalg.norm(tried[cost]) or 1)
        )
        # An inner machine sees fewer people, and so has smaller weights at the same cost.
        return _dual(kernel, labels, best / size * (INNER_FOLDS - 1) / INNER_FOLDS), tried[best]


def _dual(kernel: NDArray[np.float64], labels: Labels, cost: float) -> NDArray[np.float64]:
    dual = np.zeros_like(labels.standardised)
    for column, values in enumerate(labels.standardised.T):
        if np.ptp(values):
            kind, wanted = (SVR, values) if labels.classes is None else (SVC, labels.classes == column)
            machine = kind(kernel="precomputed", C=cost).fit(kernel, wanted)
            dual[machine.support_, column] = machine.dual_coef_[0]
    return dual
