"""Gathering an analysis's folds into its tables, its trained models and each person's scores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.estimators.registry import make_estimator
from bids_fcgnn.learning.conformal import half_width
from bids_fcgnn.learning.metrics import Predictions, defined_mean
from bids_fcgnn.outputs.files import locked, remove_folder
from bids_fcgnn.outputs.folds import remove_other_fits
from bids_fcgnn.outputs.group import AnalysisRecord, write_analysis_record, write_result
from bids_fcgnn.outputs.scores import describe_target, update_scores
from bids_fcgnn.outputs.trained import FoldModel, TrainedModel, write_model
from bids_fcgnn.records import Result, Score
from bids_fcgnn.steps.design import Analysis
from bids_fcgnn.steps.figures import as_reported, measure, positive_index, prediction_of
from bids_fcgnn.steps.fitting import Fits
from bids_fcgnn.steps.group_parcels import publish_parcellations
from bids_fcgnn.steps.people import People
from bids_fcgnn.steps.saliency import publish_saliency
from bids_fcgnn.steps.schemes import UNTESTED


@dataclass(frozen=True)
class PublishJob:
    """Nothing that an earlier command published changes until this runs, which is after every fit is stored."""

    analysis: Analysis
    people: People
    design: Mapping[str, Any]
    recipes: Mapping[str, Mapping[str, Any]]
    fits: Fits
    seed: int

    def __call__(self, progress: Callable[[float], None]) -> Result:
        analysis, tree = self.analysis, self.people.tree
        models = {model: self._predictions(model) for model in self.fits}
        reaches = {model: self._reaches(predictions) for model, predictions in models.items()}
        scores = {model: list(self._scores(model, models[model], reaches[model])) for model in models}
        sites, tested = self._sites, analysis.tested
        measured = {model: predictions[tested] for model, predictions in models.items()}
        figures, by_site, within_site = measure(measured, sites[tested], analysis.families[tested], self.seed)
        result = Result(
            analysis.name,
            analysis.target,
            analysis.validation,
            self.people.origin().simulated,
            figures,
            by_site,
            within_site,
            next(iter(models.values())).averaging,
            coverage(scores),
            analysis.exclusions,
            analysis.warnings,
        )
        for model, predictions in models.items():
            write_model(tree.model(analysis.name, model), self._trained_model(model, predictions, reaches[model]))
        parcellations = publish_parcellations(analysis, self.people, self.fits, self.seed)
        result = replace(result, parcellations=parcellations)
        publish_saliency(analysis, self.people, self.fits)
        write_result(tree, result, self._rows(models))
        self._write_scores(scores, result.simulated)
        atlases = sorted(self.people.atlases)
        needs = sorted({make_estimator(model).needs for model in models})
        features = {name: self.people.content(name, atlases, needs) for name in analysis.participants}
        write_analysis_record(tree, analysis.name, AnalysisRecord(self.design, self.recipes, atlases, features, needs))
        self._remove_replaced()
        return result

    @property
    def _sites(self) -> NDArray[np.str_]:
        return self.analysis.background.sites(self.analysis.participants)

    def _predictions(self, model: str) -> Predictions:
        analysis = self.analysis
        values = np.full((*analysis.folds.shape, len(analysis.target.classes) or 1), np.nan)
        for (repeat, fold), stored in self.fits[model].items():
            values[repeat - 1, analysis.held_out(repeat, fold)] = stored.values()
        pools = self._sites if analysis.scheme == "within-site" else None
        return Predictions(analysis.observed, values, analysis.folds, positive_index(analysis.target), pools)

    def _reaches(self, predictions: Predictions) -> NDArray[np.float64]:
        """Half of each person's interval in each repeat, from the errors in the other folds. NaN if there is none."""
        reaches = np.full(predictions.folds.shape, np.nan)
        for repeat, fold in [] if predictions.classes else self.analysis.splits():
            held_out = self.analysis.held_out(repeat, fold)
            errors = predictions.observed - predictions.values[repeat - 1, :, 0]
            reaches[repeat - 1, held_out] = half_width(errors[self.analysis.training(repeat, fold)])
        return reaches

    def _scores(self, model: str, predictions: Predictions, reaches: NDArray[np.float64]) -> Iterator[Score]:
        target = self.analysis.target
        for values, reach, observed in zip(
            defined_mean(predictions.values), defined_mean(reaches), predictions.observed, strict=True
        ):
            if np.isnan(values[0]):
                warning = "not scored: the holdout trained on this person"
                yield Score(self.analysis.name, model, None, observed=as_reported(target, observed), warning=warning)
                continue
            low, high = (float(values[0] - reach), float(values[0] + reach)) if np.isfinite(reach) else (None, None)
            predicted, probability = prediction_of(target, values)
            yield Score(self.analysis.name, model, predicted, probability, low, high, as_reported(target, observed))

    def _rows(self, models: Mapping[str, Predictions]) -> Iterator[tuple[object, ...]]:
        target = self.analysis.target
        for model, predictions in models.items():
            for repeat, (folds, values) in enumerate(zip(predictions.folds, predictions.values, strict=True), start=1):
                for name, fold, observed, own in zip(
                    self.analysis.participants, folds, predictions.observed, values, strict=True
                ):
                    if fold != UNTESTED:
                        yield name, model, repeat, fold, as_reported(target, observed), *prediction_of(target, own)

    def _trained_model(self, model: str, predictions: Predictions, reaches: NDArray[np.float64]) -> TrainedModel:
        analysis, people, folds = self.analysis, self.people, []
        for (repeat, fold), stored in self.fits[model].items():
            held_out = np.flatnonzero(analysis.held_out(repeat, fold))
            file = people.tree.fold_weights(analysis.name, model, stored.key).name
            site = str(self._sites[held_out[0]]) if analysis.scheme == "within-site" else None
            reach = float(reaches[repeat - 1, held_out[0]])
            folds.append(
                FoldModel(
                    repeat,
                    fold,
                    file,
                    stored.weights_digest(),
                    reach if np.isfinite(reach) else None,
                    self._marks(held_out),
                    site,
                )
            )
        needs = make_estimator(model).needs
        voxels, origin = people.voxel_settings(analysis.participants) if needs == "volumes" else (None, None)
        return TrainedModel(
            analysis.name,
            model,
            self.recipes[model],
            analysis.target,
            people.scales(),
            people.origin(),
            people.repetition_times(analysis.participants),
            {name: one.kind for name, one in analysis.background.covariates.items() if needs == "covariates"},
            len(analysis.participants),
            None if predictions.classes else half_width((predictions.observed - predictions.values[..., 0]).ravel()),
            tuple(folds),
            people.prior(analysis.participants) if needs == "surfaces" else None,
            voxels,
            origin,
            self._marks(np.flatnonzero(~analysis.tested)),
        )

    def _marks(self, indices: NDArray[np.intp]) -> tuple[str, ...]:
        names, families = [self.analysis.participants[index] for index in indices], self.analysis.background.families
        return tuple(sorted({mark for name in names for mark in self.people.marks(name, families.get(name))}))

    def _write_scores(self, scores: Mapping[str, list[Score]], simulated: bool) -> None:
        tree, name = self.people.tree, self.analysis.name
        own = dict(zip(self.analysis.participants, zip(*scores.values(), strict=True), strict=True))
        targets = {name: describe_target(self.analysis.target, simulated)}
        with locked(tree.lock(None)):
            for participant in tree.participants():
                update_scores(tree, participant, own.get(participant, ()), targets, whole_target=name)

    def _remove_replaced(self) -> None:
        tree, name = self.people.tree, self.analysis.name
        for model in sorted(folder.name for folder in (tree.models / name).glob("*/")):
            remove_other_fits(tree, name, model, [stored.key for stored in self.fits.get(model, {}).values()])
            if model not in self.fits:
                remove_folder(tree.model(name, model))


def coverage(scores: Mapping[str, list[Score]]) -> dict[str, float]:
    """Return the share of each model's prediction intervals that hold the observed value."""
    hits = {
        model: [
            one.low <= one.observed <= one.high
            for one in own
            if one.low is not None and one.high is not None and isinstance(one.observed, float)
        ]
        for model, own in scores.items()
    }
    return {model: sum(own) / len(own) for model, own in hits.items() if own}
