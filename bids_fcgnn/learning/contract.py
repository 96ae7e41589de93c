"""The one contract that every model keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from bids_fcgnn.errors import DataError, UsageError
from bids_fcgnn.learning.cohort import ArrayCohort, Cohort

State = dict[str, NDArray[Any]]
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Labels:
    """The training people's targets, as a model fits them.

    `standardised` is (people, 1) for regression, and a standardised indicator per class otherwise.
    `classes` is each person's column in it, or None for regression.
    """

    standardised: NDArray[np.float64]
    classes: NDArray[np.intp] | None

    def __getitem__(self, people: NDArray[Any]) -> "Labels":
        return Labels(self.standardised[people], None if self.classes is None else self.classes[people])


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator, ABC):
    """A model with scikit-learn's conventions. Its dataclass fields are its settings.

    All that is fitted lives in `state_`, as named arrays, and prediction reads nothing else. So saving a
    model is saving that dictionary, and loading one is assigning it.
    """

    task: str = "regression"
    device: str = "cpu"
    random_state: int = 0

    #: What it reads of a cohort: "connectomes", "covariates", "surfaces" or "volumes".
    needs: ClassVar[str] = "connectomes"

    @abstractmethod
    def _fit(self, cohort: Cohort, labels: Labels, progress: Progress) -> State:
        """Learn from the training people."""

    @abstractmethod
    def _outputs(self, cohort: Cohort) -> NDArray[np.float64]:
        """Per person, the standardised prediction (people, 1) or the logits of the classes (people, classes)."""

    def check_settings(self, scales: int) -> None:
        """Raise UsageError for settings that cannot work with this many scales."""
        self._require(self.task in ("regression", "classification"), "task", "regression or classification")

    def _require(self, holds: bool, setting: str, wanted: str) -> None:
        if not holds:
            raise UsageError(f"{setting} must be {wanted}, not {getattr(self, setting)!r}.")

    @property
    def shared_features(self) -> str | None:
        """The name of costly features that other models may use too. Such models are fitted in one process."""
        return None

    @property
    def relative_cost(self) -> float:
        """Roughly, how many passes over the connectomes a fit takes. It weighs the progress bar."""
        return 1.0

    @property
    def fewest_frames(self) -> int:
        """The frames of `volumes` without which it cannot use a person."""
        return 0

    def training_seconds(self, cohort: Cohort) -> float | None:
        """How long `fit` will take here, from a measured step. Only models that can take hours measure it."""
        return None

    def memory_gb(self, cohort: Cohort) -> float:
        """Roughly, what a fit holds at once: for most models, two copies of the connectomes."""
        return 2 * len(cohort) * sum(4 * count**2 for count in cohort.regions) / 2**30

    def fit(self, X: Cohort | ArrayLike, y: ArrayLike, progress: Progress | None = None) -> Self:
        """Fit on a cohort, or on connectomes as `ArrayCohort` takes them. `progress` is told the share done."""
        cohort, values = _as_cohort(X), np.asarray(y)
        self.check_settings(len(cohort.regions))
        if values.shape != (len(cohort),):
            raise DataError(
                f"y must have one value for each of the {len(cohort)} people, not the shape {values.shape}."
            )
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise DataError("y has missing values. Leave those people out.")
        names, first_seen, codes = np.unique(values, return_index=True, return_inverse=True)
        if len(names) < 2:
            raise DataError("The target is the same for all the training people, so there is nothing to learn.")
        state: State = {"regions": np.array(cohort.regions)}
        if self.task == "classification":
            # Outputs follow the order in which classes first appear, so their coding cannot change the result.
            columns = np.argsort(np.argsort(first_seen))
            classes = columns[codes]
            raw = np.eye(len(names))[classes]
            state |= {"classes": np.array(names.tolist()), "class_columns": columns}
        elif values.dtype.kind in "biuf":
            classes, raw = None, values.astype(np.float64)[:, None]
            state |= {"target_mean": raw.mean(axis=0), "target_scale": raw.std(axis=0)}
        else:
            raise DataError("Regression needs numbers in y. For classes, set task='classification'.")
        labels = Labels((raw - raw.mean(axis=0)) / raw.std(axis=0), classes)
        self.state_ = state | self._fit(cohort, labels, progress or (lambda _: None))
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        if "classes" not in getattr(self, "state_", {}):
            raise AttributeError("Only a fitted classifier has classes_.")
        return self.state_["classes"]

    def predict(self, X: Cohort | ArrayLike) -> NDArray[Any]:
        """Return each person's value, or their most probable class."""
        if self.task == "classification":
            most_probable = self.predict_proba(X).argmax(axis=1)
            return np.asarray(self.classes_[most_probable])
        standardised = self._checked_outputs(X)[:, 0]
        return np.asarray(standardised * self.state_["target_scale"] + self.state_["target_mean"])

    def predict_proba(self, X: Cohort | ArrayLike) -> NDArray[np.float64]:
        """Return each person's probability of each class, in the order of `classes_`."""
        if self.task != "classification":
            raise UsageError("Probabilities need task='classification'.")
        return np.asarray(softmax(self._checked_outputs(X), axis=1)[:, self.state_["class_columns"]])

    def by_products(self, cohort: Cohort) -> State:
        """What else it finds for these people, besides their scores."""
        return {}

    def _checked_outputs(self, X: Cohort | ArrayLike) -> NDArray[np.float64]:
        if not hasattr(self, "state_"):
            raise NotFittedError("Call fit before predicting.")
        cohort, fitted = _as_cohort(X), tuple(self.state_["regions"].tolist())
        if self.needs == "connectomes" and cohort.regions != fitted:
            raise DataError(f"The model was fitted on scales of {fitted} regions, but was given {cohort.regions}.")
        outputs = self._outputs(cohort)
        if not np.isfinite(outputs).all():
            raise DataError("The model's predictions are not finite: its training diverged. Lower its learning_rate.")
        return outputs

    @property
    def _device(self) -> torch.device:
        return torch.device(self.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.task == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def _as_cohort(data: Cohort | ArrayLike) -> Cohort:
    return data if isinstance(data, Cohort) else ArrayCohort(data)


def prefixed(prefix: str, state: State) -> State:
    """Name one part of a model's state."""
    return {f"{prefix}.{name}": array for name, array in state.items()}


def part(prefix: str, state: State) -> State:
    """Take back the part that `prefixed` named."""
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}
