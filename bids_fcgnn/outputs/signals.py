"""A person's time series and connectomes as BIDS tables."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.outputs.files import write_json, write_matrix
from bids_fcgnn.records import Origin, RunRecord


def write_timeseries(
    path: Path, regions: tuple[str, ...], series: NDArray[np.float64], run: RunRecord, origin: Origin
) -> list[Path]:
    """Write one run's series and its sidecar, and return their paths."""
    write_matrix(path, regions, series, "%.9g", square=False)
    sidecar = {
        "Description": "Region time series. Censored volumes and dead regions are n/a.",
        "InputLayout": origin.layout,
        "Space": origin.space,
        "Denoising": origin.denoising,
        "Simulated": origin.simulated or None,
        "RepetitionTime": run.repetition_time,
        "MeanFramewiseDisplacement": run.mean_fd,
        "NumberOfVolumes": run.frames,
        "NumberOfVolumesKept": run.frames_kept,
        "Exclusion": run.exclusion,
    }
    write_json(path.with_suffix(".json"), {name: value for name, value in sidecar.items() if value is not None})
    return [path, path.with_suffix(".json")]


def write_connectome(
    path: Path, regions: tuple[str, ...], matrix: NDArray[np.float64], runs: tuple[RunRecord, ...]
) -> list[Path]:
    """Write a person's connectome and its sidecar, and return their paths."""
    write_matrix(path, regions, matrix, "%.6f", square=True)
    sidecar = {
        "Measure": "Pearson correlation",
        "Description": "Runs were standardised one by one and joined in time. Dead regions are n/a.",
        "NumberOfVolumesKept": sum(run.frames_kept for run in runs if run.exclusion is None),
        "Runs": [run.name for run in runs if run.exclusion is None],
        "RunsLeftOut": {run.name: run.exclusion for run in runs if run.exclusion},
        "DeadRegions": [name for name, value in zip(regions, matrix.diagonal(), strict=True) if np.isnan(value)],
    }
    write_json(path.with_suffix(".json"), sidecar)
    return [path, path.with_suffix(".json")]
