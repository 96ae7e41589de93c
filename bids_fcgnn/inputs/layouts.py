"""Telling which layout INPUT has, and reading a run of any of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.errors import DataError, NoInputError, UsageError, listing, suggest
from bids_fcgnn.inputs import abide, giga, xcpd
from bids_fcgnn.inputs.description import dataset_identity, is_simulated
from bids_fcgnn.inputs.files import reading
from bids_fcgnn.inputs.selection import Candidate, gather_runs, select
from bids_fcgnn.inputs.series import read_series
from bids_fcgnn.records import Acquisition, Dataset, Origin, Run, RunSignals
from bids_fcgnn.settings import Signal

# Schaefer's 100, 500 and 1000 regions, as the pipelines name them.
PREFERRED_ATLASES = (
    ("4S156Parcels", "4S556Parcels", "4S1056Parcels"),
    ("Schaefer117", "Schaefer517", "Schaefer1017"),
    tuple(f"Schaefer20187Networks{size}Parcels" for size in (100, 500, 1000)),
    tuple(f"Schaefer2018{size}Parcels7Networks" for size in (100, 500, 1000)),
)


@dataclass(frozen=True)
class Layout:
    looks_for: str
    find: Callable[[Path, Sequence[str]], list[Candidate]]
    acquisition: Callable[[Run], Acquisition]
    identity: str | None = None


LAYOUTS = {
    "xcpd": Layout(xcpd.LOOKS_FOR, xcpd.find, xcpd.acquisition),
    "giga": Layout(giga.LOOKS_FOR, giga.find, giga.acquisition),
    "abide": Layout(abide.LOOKS_FOR, abide.find, abide.acquisition, abide.IDENTITY),
}


def discover(root: Path, input_type: str, participants: Sequence[str], signal: Signal) -> Dataset | None:
    """Return the selected runs of these people (or of all), or None if INPUT has no scan of theirs."""
    with reading(root):
        found = {name: files for name in _tried(input_type) if (files := LAYOUTS[name].find(root, participants))}
    if len(found) > 1:
        raise UsageError(f"{root} holds several layouts: {listing(found)}. Choose one with --input-type.")
    if not found:
        return None
    [(layout, candidates)] = found.items()
    chosen, unselected = select(candidates, signal)
    tasks = {task.casefold() for task in signal.task_id or [chosen[0].entities.get("task", "rest")]}
    task = "+".join(sorted({"rest" if task.startswith("rest") else task for task in tasks}))
    origin = Origin(layout, chosen[0].space, chosen[0].denoising, task, is_simulated(root))
    return Dataset(origin, gather_runs(chosen), unselected, dataset_identity(root) or LAYOUTS[layout].identity)


def _tried(input_type: str) -> list[str]:
    return list(LAYOUTS) if input_type == "auto" else [input_type]


def nothing_found(root: Path, input_type: str) -> NoInputError:
    if not root.is_dir():
        return NoInputError(f"INPUT {root} is not a folder. In a container, mount it and give its path inside.")
    with reading(root):
        holds = listing(sorted(path.name for path in root.iterdir()), 6) or "nothing"
    return NoInputError(
        f"No usable input in {root}. Looked for {'; '.join(LAYOUTS[name].looks_for for name in _tried(input_type))}."
        f" The folder holds {holds}. Give the folder that one of those pipelines wrote."
    )


def everyone_in(root: Path, input_type: str) -> list[str]:
    with reading(root):
        return sorted({one.participant for name in _tried(input_type) for one in LAYOUTS[name].find(root, ())})


def choose_atlases(asked: Sequence[str], held: Sequence[str]) -> tuple[str, ...]:
    """Return the atlases asked for, in the spelling of those `held`. By default: Schaefer's three scales, or all."""
    if not asked:
        return next((scales for scales in PREFERRED_ATLASES if set(scales) <= set(held)), tuple(held))
    spellings = {name.casefold(): name for name in held}
    for name in asked:
        if name.casefold() not in spellings:
            raise UsageError(f"--atlas: there are no series on the atlas {name!r}. {suggest(name, held)}")
    return tuple(dict.fromkeys(spellings[name.casefold()] for name in asked))


def read_run(layout: str, run: Run, atlases: Sequence[str], signal: Signal) -> RunSignals:
    """Read a run's series on those of the atlases that it has."""
    acquisition = LAYOUTS[layout].acquisition(run)
    tables = {atlas: read_series(run.series[atlas]) for atlas in atlases if atlas in run.series}
    series = {atlas: _censor(values, acquisition, run.series[atlas]) for atlas, (_, values) in tables.items()}
    if len({len(values) for values in series.values()}) > 1:
        lengths = listing(f"{len(values)} in {run.series[atlas]}" for atlas, values in series.items())
        raise DataError(f"The series of {run.name} differ in their volumes: {lengths}. Copy the short file again.")
    regions = {atlas: names for atlas, (names, _) in tables.items()}
    return RunSignals(series, regions, acquisition.repetition_time or signal.repetition_time, acquisition.mean_fd)


def _censor(values: NDArray[np.float64], acquisition: Acquisition, path: Path) -> NDArray[np.float64]:
    """Give a row to every volume, whether the pipeline dropped the censored ones or left them interpolated."""
    censored = acquisition.censored
    if censored is None:
        return values
    if len(values) not in (len(censored), np.sum(~censored)):
        raise DataError(
            f"{path} has {len(values)} rows, but its outliers table has {len(censored)} volumes, {np.sum(~censored)}"
            " of them kept. Copy both files again."
        )
    full = np.full((len(censored), values.shape[1]), np.nan)
    full[~censored] = values[~censored] if len(values) == len(censored) else values
    return full
