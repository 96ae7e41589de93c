"""Fitting models in one fold."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn import __version__
from bids_fcgnn.estimators.registry import make_estimator, recipe_of
from bids_fcgnn.learning.cohort import Cohort
from bids_fcgnn.learning.contract import Estimator
from bids_fcgnn.learning.folds import first_seen_codes
from bids_fcgnn.outputs.features import StoredCohort
from bids_fcgnn.outputs.folds import StoredFit
from bids_fcgnn.records import key_of
from bids_fcgnn.steps.design import Analysis
from bids_fcgnn.steps.people import People

Fits = dict[str, dict[tuple[int, str], StoredFit]]

# Python with torch loaded.
BASE_GB = 0.7


def predicted_values(estimator: Estimator, cohort: Cohort) -> NDArray[np.float64]:
    """Return (people, 1) values or (people, classes) probabilities."""
    return estimator.predict_proba(cohort) if estimator.task == "classification" else estimator.predict(cohort)[:, None]


@dataclass(frozen=True)
class FoldJob:
    """Fit models that share their features. The test people's targets are not here, so they cannot leak."""

    train: StoredCohort
    observed: NDArray[Any]
    test: StoredCohort
    models: tuple[tuple[StoredFit, Estimator], ...]

    @property
    def cost(self) -> float:
        return sum(estimator.relative_cost for _, estimator in self.models)

    @property
    def memory_gb(self) -> float:
        everyone = 1 + len(self.test) / len(self.train)
        return BASE_GB + everyone * max(estimator.memory_gb(self.train) for _, estimator in self.models)

    def __call__(self, progress: Callable[[float], None]) -> None:
        def report(before: float, own: float, share: float) -> None:
            progress((before + own * share) / self.cost)

        done = 0.0
        for stored, estimator in self.models:
            estimator.fit(self.train, self.observed, partial(report, done, estimator.relative_cost))
            found = {"values": predicted_values(estimator, self.test), **estimator.by_products(self.test)}
            stored.write(estimator.state_, found)
            done += estimator.relative_cost
            progress(done / self.cost)


def usable_part(analysis: Analysis, people: People, recipes: Mapping[str, Mapping[str, Any]]) -> Analysis:
    """Models are compared on the people whom all of them can use."""
    estimators = {model: make_estimator(model, **recipe) for model, recipe in recipes.items()}
    reasons = {
        name: f"{model} cannot use them: {lack}"
        for model, one in estimators.items()
        for name in analysis.participants
        if (lack := people.lacks(name, one.needs, one.fewest_frames))
    }
    analysis, needs = analysis.without(reasons), {one.needs for one in estimators.values()}
    if "surfaces" in needs:
        people.prior(analysis.participants)
    if "volumes" in needs:
        people.voxel_settings(analysis.participants)
    return analysis


def plan_fits(
    analysis: Analysis, people: People, recipes: Mapping[str, Mapping[str, Any]], seed: int, device: str
) -> tuple[Fits, list[FoldJob]]:
    """Return every model's fit in every fold, and the jobs that make those that are not stored yet."""
    scales = people.scales()
    covariates = {name: one.of(analysis.participants) for name, one in analysis.background.covariates.items()}
    cohort = people.cohort(analysis.participants, scales, covariates, analysis.families)
    contents = [people.content(name, [scale.atlas for scale in scales]) for name in analysis.participants]
    read = {
        "connectomes": key_of(contents, [scale.regions for scale in scales]),
        "covariates": key_of(analysis.participants, {name: values.tolist() for name, values in covariates.items()}),
        **{
            kind: key_of([people.own_content(name, kind) for name in analysis.participants])
            for kind in ("surfaces", "volumes")
        },
    }
    fits: Fits = {model: {} for model in recipes}
    jobs = []
    for repeat, fold in analysis.splits():
        train, test = np.flatnonzero(analysis.training(repeat, fold)), np.flatnonzero(analysis.held_out(repeat, fold))
        split = key_of(
            train.tolist(),
            test.tolist(),
            analysis.observed[train].tolist(),
            first_seen_codes(cohort.families[train]).tolist(),
        )
        state = int(np.random.SeedSequence([seed, repeat]).generate_state(1)[0])
        missing = defaultdict(list)
        for model, recipe in recipes.items():
            estimator = make_estimator(model, task=analysis.target.task, device=device, random_state=state, **recipe)
            key = key_of(__version__, recipe_of(estimator), estimator.task, state, split, read[estimator.needs])
            fits[model][repeat, fold] = stored = StoredFit(people.tree, analysis.name, model, key)
            if not stored.is_whole():
                missing[model if estimator.needs == "volumes" else estimator.shared_features].append(
                    (stored, estimator)
                )
        for models in missing.values():
            cheapest_first = tuple(sorted(models, key=lambda pair: pair[1].relative_cost))
            jobs.append(FoldJob(cohort.subset(train), analysis.observed[train], cohort.subset(test), cheapest_first))
    return fits, jobs


def training_seconds(jobs: Sequence[FoldJob]) -> dict[str, float]:
    """Return how long all the fits of each slow model will take, one after another. One step of each is measured."""
    per_person: dict[str, float | None] = {}
    seconds: dict[str, float] = defaultdict(float)
    for job in jobs:
        for stored, estimator in job.models:
            if stored.model not in per_person:
                whole = estimator.training_seconds(job.train)
                per_person[stored.model] = whole and whole / len(job.train)
            if pace := per_person[stored.model]:
                seconds[stored.model] += pace * len(job.train)
    return seconds
