"""The last lines of a command: its figures, or what to run next."""

import math
import shlex
from collections.abc import Sequence

from bids_fcgnn.errors import listing
from bids_fcgnn.estimators.registry import BASELINES
from bids_fcgnn.records import Figure, Result
from bids_fcgnn.settings import Settings
from bids_fcgnn.steps.plan import Unscored

_SHOWN = {
    "classification": {"auc": "AUC", "balanced_accuracy": "balanced accuracy"},
    "regression": {"r": "r", "mae": "MAE"},
}


def result_table(result: Result, cases: str) -> str:
    target = result.target
    positive = f" (positive class: {target.positive_class})" if target.positive_class else ""
    left_out = f", {len(result.exclusions)} left out" if result.exclusions else ""
    data = ", SIMULATED data" if result.simulated else ""
    if not result.figures:
        return f"{result.analysis}{positive}{data}: no metrics, since too few of these people have a known value."
    title = f"{result.analysis}{positive}: {result.figures[0].n} {cases}{left_out}, {result.validation}{data}"
    columns = [(name, metric, result.figures) for metric, name in _SHOWN[target.task].items()]
    if result.within_site:
        columns.append((f"{columns[0][0]} within site", columns[0][1], result.within_site))
    rows = [["model", *(f"{name} [95% CI]" for name, _, _ in columns)]]
    for model in dict.fromkeys(figure.model for figure in result.figures):
        name = f"{model} (baseline)" if model in BASELINES else model
        rows.append([name, *(_cell(figures, model, metric) for _, metric, figures in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for model, gains in result.parcellations.items():
        figures = f"{gains['network']:+.1%} (the classical method: {gains['classical']:+.1%})"
        lines.append(f"  Held-out homogeneity of {model}'s parcels, against the atlas: {figures}")
    return "\n".join([title, *lines])


def _cell(figures: Sequence[Figure], model: str, metric: str) -> str:
    for figure in figures:
        if (figure.model, figure.metric) == (model, metric) and math.isfinite(figure.value):
            form = "#.4g" if metric == "mae" else ".3f"
            return f"{figure.value:{form}} [{figure.ci_low:{form}}, {figure.ci_high:{form}}]"
    return "n/a"


def next_step(unscored: Unscored, settings: Settings) -> str:
    command = ["fcgnn", str(settings.input_dir), str(settings.output_dir), "group"]
    if settings.phenotype or not unscored.columns:
        command += ["--phenotype", *(map(str, settings.phenotype) if settings.phenotype else ["TABLE.tsv"])]
    command += ["--target", *(settings.target or [unscored.suggestion or "COLUMN"])]
    columns = f"Columns that can be targets: {listing(unscored.columns, 40)}.\n" if unscored.columns else ""
    return f"No scores were made. {unscored.reason}\n{columns}Next, once that allows it, run:\n  {shlex.join(command)}"
