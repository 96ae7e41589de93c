"""The participant level's work: from a person's runs to their series, connectomes and stored features."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.errors import DataError
from bids_fcgnn.graphs.connectome import pearson
from bids_fcgnn.inputs.files import content_digest, is_broken_link
from bids_fcgnn.inputs.layouts import read_run
from bids_fcgnn.outputs.arrays import NewerFormatError
from bids_fcgnn.outputs.features import read_records, write_features
from bids_fcgnn.outputs.files import remove
from bids_fcgnn.outputs.names import OutputTree
from bids_fcgnn.outputs.signals import write_connectome, write_timeseries
from bids_fcgnn.records import Dataset, FeatureRecord, Run, RunRecord, RunSignals, key_of
from bids_fcgnn.settings import Signal
from bids_fcgnn.timeseries.pooling import blank_dead_regions, kept_frames, pool

#: Raise this when a correction changes the features, so that stored ones are made again.
METHOD = 1
FEWEST_FRAMES = 10


@dataclass(frozen=True)
class FeatureJob:
    """Make the features of everyone in `dataset`."""

    tree: OutputTree
    dataset: Dataset
    signal: Signal
    atlases: tuple[str, ...]

    def only(self, participants: Sequence[str]) -> "FeatureJob":
        runs = {name: self.dataset.runs[name] for name in participants if name in self.dataset.runs}
        unselected = {name: self.dataset.unselected[name] for name in participants if name not in runs}
        return replace(self, dataset=replace(self.dataset, runs=runs, unselected=unselected))

    def __call__(self, progress: Callable[[float], None]) -> dict[str, str]:
        """Return the message of each person whose files cannot be used. The others are finished all the same."""
        failures, participants = {}, self.dataset.participants
        for done, participant in enumerate(participants, start=1):
            try:
                self._make(participant)
            except NewerFormatError:
                raise
            except DataError as error:
                failures[participant] = str(error)
            progress(done / len(participants))
        return failures

    def is_done(self, participant: str) -> bool:
        records = read_records(self.tree, participant)
        return all(self._holds(records.get(atlas)) for atlas in self.atlases)

    def _holds(self, record: FeatureRecord | None) -> bool:
        if record is None or not all((self.tree.root / name).is_file() for name in record.files):
            return False
        if (record.signal, record.origin, record.identity) != (self.signal, self.dataset.origin, self.dataset.identity):
            return False
        runs = self.dataset.runs.get(record.participant, ())
        # DataLad users drop a file's content once it is processed, and keep the link.
        if any(is_broken_link(path) for run in runs for path in run.files(record.atlas).values()):
            return [run.name for run in runs] == [run.name for run in record.runs]
        try:
            return record.sources == _sources(runs, record.atlas)
        except DataError:
            return False

    def _make(self, participant: str) -> None:
        runs = self.dataset.runs.get(participant, ())
        # All is read and checked before anything is written, so a bad file leaves earlier outputs whole.
        sources = {atlas: _sources(runs, atlas) for atlas in self.atlases}
        signals = [read_run(self.dataset.origin.layout, run, self.atlases, self.signal) for run in runs]
        aligned = {atlas: _align(runs, signals, atlas) for atlas in self.atlases}
        earlier = read_records(self.tree, participant)
        outdated = [atlas for atlas, record in earlier.items() if atlas not in aligned and not self._holds(record)]
        for atlas, (regions, series) in aligned.items():
            described = tuple(
                _describe(run, own, series.get(run.name), atlas, self.signal)
                for run, own in zip(runs, signals, strict=True)
            )
            exclusion = self.dataset.unselected.get(participant) or _exclusion(described, self.signal)
            origin, identity = self.dataset.origin, self.dataset.identity
            record = FeatureRecord(
                participant, atlas, sources[atlas], self.signal, origin, identity, regions, described
            )
            self._write(replace(record, exclusion=exclusion), runs, series, earlier.get(atlas))
        for atlas in outdated:
            files = old.files if (old := earlier[atlas]) else ()
            remove([*(self.tree.root / name for name in files), self.tree.features(participant, atlas)])

    def _write(
        self,
        record: FeatureRecord,
        runs: Sequence[Run],
        series: Mapping[str, NDArray[np.float64]],
        earlier: FeatureRecord | None,
    ) -> None:
        tree, written, arrays = self.tree, [], {}
        for run, described in zip(runs, record.runs, strict=True):
            if run.name in series:
                path = tree.timeseries(run, record.atlas)
                written += write_timeseries(path, record.regions, series[run.name], described, record.origin)
        if record.exclusion is None:
            pooled = pool([series[run.name] for run in record.kept_runs])
            matrix = pearson(pooled)
            path = tree.connectome(record.participant, record.atlas)
            written += write_connectome(path, record.regions, matrix, record.runs)
            arrays = {"connectome": matrix.astype(np.float32), "series": pooled.astype(np.float32)}
            record = replace(record, content=key_of(record.regions, *map(_digest, arrays.values())))
        record = replace(record, files=tuple(path.relative_to(tree.root).as_posix() for path in written))
        if earlier:
            remove(tree.root / name for name in set(earlier.files) - set(record.files))
            if earlier.content != record.content:
                remove([tree.scores(record.participant), tree.scores(record.participant).with_suffix(".json")])
        write_features(tree, record, arrays)


def _sources(runs: Sequence[Run], atlas: str) -> str:
    digests = {run.name: {role: content_digest(path) for role, path in run.files(atlas).items()} for run in runs}
    return key_of(METHOD, digests)


def _digest(array: NDArray[np.floating]) -> str:
    return hashlib.sha1(np.nan_to_num(array, nan=np.inf).tobytes()).hexdigest()[:20]


def _align(
    runs: Sequence[Run], signals: Sequence[RunSignals], atlas: str
) -> tuple[tuple[str, ...], dict[str, NDArray[np.float64]]]:
    """Return an atlas's regions, and each run's series with its columns in that order."""
    regions: tuple[str, ...] = ()
    series = {}
    for run, own in zip(runs, signals, strict=True):
        if atlas in own.series:
            regions = regions or own.regions[atlas]
            columns = {name: index for index, name in enumerate(own.regions[atlas])}
            if columns.keys() != set(regions):
                raise DataError(
                    f"{run.series[atlas]} has other regions than {run.participant}'s first run ({len(columns)} against"
                    f" {len(regions)}). Extract all runs with the same atlas."
                )
            series[run.name] = blank_dead_regions(own.series[atlas][:, [columns[name] for name in regions]])
    return regions, series


def _describe(run: Run, own: RunSignals, series: NDArray[np.float64] | None, atlas: str, signal: Signal) -> RunRecord:
    if series is None:
        return RunRecord(run.name, exclusion=f"no series on the atlas {atlas}")
    kept, alive = kept_frames(own.series[atlas]), np.asarray(np.isfinite(series).any(axis=0))
    exclusion = None
    if own.mean_fd is not None and own.mean_fd > signal.max_mean_fd:
        exclusion = f"mean framewise displacement {own.mean_fd:.3g} mm is above --max-mean-fd {signal.max_mean_fd:g}"
    elif kept.sum() < FEWEST_FRAMES:
        exclusion = f"{kept.sum()} volumes are left, and a connectome needs {FEWEST_FRAMES}"
    elif 2 * alive.sum() < len(alive):
        exclusion = f"only {alive.sum()} of the {len(alive)} regions of {atlas} have signal"
    fingerprint = None if exclusion else _digest(series[kept].astype(np.float32))
    return RunRecord(run.name, len(series), int(kept.sum()), own.repetition_time, own.mean_fd, fingerprint, exclusion)


def _exclusion(runs: Sequence[RunRecord], signal: Signal) -> str | None:
    kept = [run for run in runs if run.exclusion is None]
    if not kept:
        return "no usable run: " + "; ".join(dict.fromkeys(str(run.exclusion) for run in runs))
    if len(kept) < signal.min_runs:
        return f"{len(kept)} usable runs, fewer than --min-runs {signal.min_runs}"
    seconds = [run.frames_kept * run.repetition_time for run in kept if run.repetition_time]
    if len(seconds) == len(kept) and round(sum(seconds), 6) < signal.min_time:
        return f"{sum(seconds):g} s of scan are left, less than --min-time {signal.min_time:g}"
    return None
