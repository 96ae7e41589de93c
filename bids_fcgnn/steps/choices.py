"""The models that a command trains or applies."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from bids_fcgnn.errors import UsageError, listing, suggest
from bids_fcgnn.estimators.registry import BASELINES, REGISTRY, make_estimator, recipe_of
from bids_fcgnn.inputs.tables import plain_name
from bids_fcgnn.outputs.names import OutputTree
from bids_fcgnn.outputs.trained import TrainedModel, find_models, model_folders
from bids_fcgnn.settings import Settings

log = logging.getLogger(__name__)

DEFAULT_MODEL = "msgcn"
T = TypeVar("T")
Recipes = dict[str, dict[str, Any]]


def recipes_for(settings: Settings, models: Sequence[str], scales: int) -> Recipes:
    """Return each model's full settings, once they are known to work."""
    recipes = {}
    for model in models:
        estimator = make_estimator(model, **settings.model_settings.get(model, {}))
        try:
            estimator.check_settings(scales)
        except UsageError as error:
            raise UsageError(f"{model}.{error}") from error
        recipes[model] = recipe_of(estimator)
    return recipes


def models_to_train(settings: Settings) -> list[str]:
    models = list(dict.fromkeys([*(settings.model or [DEFAULT_MODEL]), *(() if settings.no_baselines else BASELINES)]))
    if idle := [model for model in settings.model_settings if model not in models]:
        log.warning("The settings of %s have no effect: --model does not name it.", listing(idle))
    return models


def vertex_askers(settings: Settings) -> list[str]:
    """Return the flags that need signals on the cortex."""
    models = [f"--model {name}" for name in settings.model if make_estimator(name).needs == "surfaces"]
    return models + ["--parcellation-atlas"] * bool(settings.parcellation_atlas)


def in_table_order(by_model: Mapping[str, T]) -> dict[str, T]:
    """Order models as the registry does, so that tables do not depend on the order of commands."""
    return {model: by_model[model] for model in (*REGISTRY, *by_model) if model in by_model}


def runnable(recipes: Mapping[str, dict[str, Any]], settings: Settings, has_covariates: bool) -> Recipes:
    """Leave out the covariates baseline where there is no covariate."""
    if has_covariates or "covariates" not in recipes:
        return dict(recipes)
    if "covariates" in settings.model:
        raise UsageError("--model covariates needs a site, motion or --covariates column, and there is none.")
    log.info("The covariates baseline is skipped: there is no site, motion or --covariates column.")
    return {model: recipe for model, recipe in recipes.items() if model != "covariates"}


def models_to_apply(settings: Settings, tree: OutputTree) -> dict[Path, TrainedModel]:
    """Return the models of --trained-model or, for some people only, those in OUTPUT. Flags may narrow them."""
    folders = settings.trained_model
    if not folders and settings.is_array_job and model_folders(tree.models):
        folders = (tree.models,)
    if not folders or settings.no_scores:
        return {}
    models = find_models(folders)
    for flag, asked, names in (
        ("--target", settings.target, {folder: model.target.column for folder, model in models.items()}),
        ("--model", settings.model, {folder: model.model for folder, model in models.items()}),
    ):
        held = sorted({names[folder] for folder in models})
        for name in asked:
            if plain_name(name) not in map(plain_name, held):
                raise UsageError(f"{flag}: no trained model in {listing(folders)} is for {name}. {suggest(name, held)}")
        wanted = [plain_name(name) for name in asked or held]
        models = {folder: model for folder, model in models.items() if plain_name(names[folder]) in wanted}
    first: dict[str, Path] = {}
    seen: dict[tuple[str, str], Path] = {}
    for folder, model in models.items():
        other = seen.setdefault((model.analysis, model.model), folder)
        if other == folder and models[other := first.setdefault(model.analysis, folder)].target == model.target:
            continue
        raise UsageError(
            f"The models in {other} and {folder} would both be written as {model.analysis}."
            " Apply them in separate commands, each with its own --analysis-label."
        )
    return models
