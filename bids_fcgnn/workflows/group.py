"""The group workflows: cross-validation, and scoring with trained models."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from bids_fcgnn.inputs.targets import read_like
from bids_fcgnn.learning.devices import release_gpu_memory
from bids_fcgnn.outputs.files import locked
from bids_fcgnn.outputs.trained import TrainedModel, read_model
from bids_fcgnn.records import Result, counted, duration
from bids_fcgnn.steps.background import Background
from bids_fcgnn.steps.choices import in_table_order, runnable
from bids_fcgnn.steps.collation import collect, publish_applied, write_scores
from bids_fcgnn.steps.design import Analysis, design_of, earlier_analysis
from bids_fcgnn.steps.fitting import FoldJob, plan_fits, training_seconds, usable_part
from bids_fcgnn.steps.people import People
from bids_fcgnn.steps.plan import Plan, applied_design
from bids_fcgnn.steps.publishing import PublishJob
from bids_fcgnn.steps.scoring import Application, plan_application, plan_score_jobs
from bids_fcgnn.workflows.engine import Engine, Task
from bids_fcgnn.workflows.nodes import limited_threads

log = logging.getLogger(__name__)


def run_validation_wf(
    plan: Plan, people: People, background: Background, analyses: Sequence[Analysis], engine: Engine
) -> list[Result]:
    """One node per fold and set of models that share features, then one per target that publishes its results."""
    settings, tree = plan.settings, plan.tree
    tasks: dict[str, Task] = {}
    trained: dict[str, list[str]] = {}
    analyses = list(analyses)
    with ExitStack() as locks:
        for name in sorted(analysis.name for analysis in analyses):
            locks.enter_context(locked(tree.lock(name)))
        for number, analysis in enumerate(analyses):
            design = design_of(settings, analysis.target, background)
            earlier = earlier_analysis(tree, analysis.name, design, settings.overwrite)
            # Earlier models are planned too: if their data has changed, they must not stand beside fresh ones.
            recipes = {model: dict(recipe) for model, recipe in earlier.models.items()} if earlier else {}
            recipes = in_table_order(runnable(recipes | plan.recipes, settings, bool(analysis.background.covariates)))
            analysis = analyses[number] = usable_part(analysis, people, recipes)
            fits, jobs = plan_fits(analysis, people, recipes, settings.random_seed, plan.device)
            todo = {stored.model for job in jobs for stored, _ in job.models}
            states = (f"{model} (up to date)" if model not in todo else model for model in recipes)
            log.info(
                "%s: %s of %s: %s.",
                analysis.name,
                analysis.validation,
                counted(analysis.participants),
                ", ".join(states),
            )
            folds = {
                f"target_{number:03}_fit_{index:04}": Task(job, job.cost, job.memory_gb, plan.device != "cpu")
                for index, job in enumerate(sorted(jobs, key=lambda job: -job.cost))
            }
            publish = PublishJob(analysis, people, design, recipes, fits, settings.random_seed)
            tasks |= folds | {f"target_{number:03}_publish": Task(publish, in_main=True, after=tuple(folds))}
            trained[analysis.name] = list(recipes)
        _announce([task.job for task in tasks.values() if isinstance(task.job, FoldJob)], plan, engine)
        done = engine.run("Cross-validation", tasks)
        _score_the_rest(plan, people, background, analyses, trained, engine)
    return [done[f"target_{number:03}_publish"] for number in range(len(analyses))]


def _announce(jobs: Sequence[FoldJob], plan: Plan, engine: Engine) -> None:
    threads = plan.settings.omp_nthreads
    with limited_threads(threads):
        seconds = training_seconds(jobs)
    release_gpu_memory()
    slow = sum(any(stored.model in seconds for stored, _ in job.models) for job in jobs)
    at_once = max(1, min(slow, engine.cores // threads)) if plan.device == "cpu" else 1
    for model, own in seconds.items():
        place = f"the CPU, {at_once} at a time" if plan.device == "cpu" else plan.device
        log.info(
            "Training %s will take about %s on %s, judging by a measured step.", model, duration(own / at_once), place
        )


def _score_the_rest(
    plan: Plan,
    people: People,
    background: Background,
    analyses: Sequence[Analysis],
    trained: Mapping[str, Sequence[str]],
    engine: Engine,
) -> None:
    """People with a scan but no value of the target are new to its models, and get a score like any new person."""
    applications = []
    for analysis in analyses:
        if rest := sorted(people.records.keys() - set(analysis.participants)):
            for folder in (plan.tree.model(analysis.name, model) for model in trained[analysis.name]):
                model = read_model(folder)
                applications.append(
                    plan_application(analysis.name, folder, model, people, rest, plan.phenotypes, background)
                )
    if applications:
        _run_scoring(applications, plan, people, engine)
        with locked(plan.tree.lock(None)):
            write_scores(
                [collect(one, people, read_like(plan.phenotypes, one.model.target)) for one in applications], people
            )


def _run_scoring(applications: Sequence[Application], plan: Plan, people: People, engine: Engine) -> None:
    jobs = enumerate(plan_score_jobs(applications, people, plan.device))
    tasks = {f"score_{index:05}": Task(job, 1, job.memory_gb, plan.device != "cpu") for index, job in jobs}
    engine.run("Scoring", tasks)


def run_scoring_wf(plan: Plan, people: People, background: Background, engine: Engine) -> list[Result]:
    """One node per batch of people. The group level then measures the scores of those whose targets are known."""
    settings, everyone = plan.settings, sorted(people.records)

    def applications_of(name: str, models: Mapping[Path, TrainedModel]) -> list[Application]:
        folders = in_table_order({model.model: folder for folder, model in models.items()}).values()
        return [
            plan_application(name, one, models[one], people, everyone, plan.phenotypes, background) for one in folders
        ]

    applications = {name: applications_of(name, models) for name, models in plan.trained.items()}
    _run_scoring([one for own in applications.values() for one in own], plan, people, engine)
    results = []
    for name, own in applications.items():
        observed = read_like(plan.phenotypes, own[0].model.target)
        scored = [collect(one, people, observed) for one in own]
        with nullcontext() if settings.is_array_job else locked(plan.tree.lock(None)):
            write_scores(scored, people)
        if settings.level == "group":
            with locked(plan.tree.lock(name)):
                design = applied_design(plan.trained[name])
                results.append(publish_applied(scored, people, background, design, settings.random_seed))
        else:
            for warning in sorted({text for one in own for case in one.cases.values() for text in case.warnings}):
                log.warning("%s: %s.", name, warning)
    return results
