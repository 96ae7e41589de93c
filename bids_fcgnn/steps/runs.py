"""Which of a person's runs count, and whether enough of them is left."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.errors import DataError
from bids_fcgnn.records import Run, RunRecord, RunSignals
from bids_fcgnn.settings import Signal
from bids_fcgnn.timeseries.pooling import blank_dead_regions, kept_frames

FEWEST_FRAMES = 10


def align(
    runs: Sequence[Run], signals: Sequence[RunSignals | None], atlas: str
) -> tuple[tuple[str, ...], dict[str, NDArray[np.float64]]]:
    """Return an atlas's regions, and each run's series with its columns in that order."""
    regions: tuple[str, ...] = ()
    series = {}
    for run, own in zip(runs, signals, strict=True):
        if own and atlas in own.series:
            regions = regions or own.regions[atlas]
            columns = {name: index for index, name in enumerate(own.regions[atlas])}
            if columns.keys() != set(regions):
                raise DataError(
                    f"{run.series[atlas]} has other regions than {run.participant}'s first run ({len(columns)} against"
                    f" {len(regions)}). Extract all runs with the same atlas."
                )
            series[run.name] = blank_dead_regions(own.series[atlas][:, [columns[name] for name in regions]])
    return regions, series


def describe(
    run: Run, own: RunSignals | None, series: NDArray[np.float64] | None, atlas: str, signal: Signal
) -> RunRecord:
    if own is None or series is None:
        return RunRecord(run.name, exclusion=run.unselected or f"no series on the atlas {atlas}")
    alive = np.asarray(np.isfinite(series).any(axis=0))
    kept = int((kept_frames(series) if alive.any() else own.kept).sum())
    exclusion = _unfit(own, kept, signal)
    if not exclusion and 2 * alive.sum() < len(alive):
        exclusion = f"only {alive.sum()} of the {len(alive)} regions of {atlas} have signal"
    fingerprint = None if exclusion else own.fingerprints[atlas]
    facts = (len(series), kept, own.repetition_time, own.mean_fd)
    return RunRecord(run.name, *facts, fingerprint, exclusion, own.dummy_scans, own.regressors)


def describe_scan(run: Run, own: RunSignals, signal: Signal) -> RunRecord:
    """Describe a run by the rules that hold on every atlas."""
    kept = int(own.kept.sum())
    facts = (len(own.kept), kept, own.repetition_time, own.mean_fd)
    return RunRecord(run.name, *facts, None, _unfit(own, kept, signal), own.dummy_scans, own.regressors)


def _unfit(own: RunSignals, kept: int, signal: Signal) -> str | None:
    if own.mean_fd is not None and own.mean_fd > signal.max_mean_fd:
        return f"mean framewise displacement {own.mean_fd:.3g} mm is above --max-mean-fd {signal.max_mean_fd:g}"
    if kept - own.regressors < FEWEST_FRAMES:
        beyond = f" beyond the {own.regressors} that denoising takes" if own.regressors else ""
        return f"{kept} volumes are left, and a connectome needs {FEWEST_FRAMES}{beyond}"
    return None


def exclusion_of(runs: Sequence[RunRecord], signal: Signal) -> str | None:
    """Return why a person with these runs is left out, if they are."""
    kept = [run for run in runs if run.exclusion is None]
    if not kept:
        return "no usable run: " + "; ".join(dict.fromkeys(str(run.exclusion) for run in runs))
    if len(kept) < signal.min_runs:
        return f"{len(kept)} usable runs, fewer than --min-runs {signal.min_runs}"
    seconds = [run.frames_kept * run.repetition_time for run in kept if run.repetition_time]
    if len(seconds) == len(kept) and round(sum(seconds), 6) < signal.min_time:
        return f"{sum(seconds):g} s of scan are left, less than --min-time {signal.min_time:g}"
    return None
