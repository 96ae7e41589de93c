"""Who a command is about, on which atlases, and with which signal settings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bids_fcgnn.errors import NoInputError, UsageError, listing, suggest
from bids_fcgnn.inputs.layouts import choose_atlases, discover, everyone_in, nothing_found
from bids_fcgnn.outputs.features import read_records
from bids_fcgnn.outputs.names import OutputTree
from bids_fcgnn.records import Dataset, FeatureRecord
from bids_fcgnn.settings import Settings, Signal, flag_of, shown
from bids_fcgnn.steps.people import stored_signal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    #: None when the group level works from OUTPUT alone.
    dataset: Dataset | None
    participants: tuple[str, ...]
    signal: Signal
    atlases: tuple[str, ...]
    #: People who have features in OUTPUT and are left out all the same, with the reason.
    departed: Mapping[str, str] = field(default_factory=dict)


def survey(settings: Settings, tree: OutputTree, required_atlases: Sequence[str]) -> Survey:
    """`required_atlases` are those of the trained models that will be applied."""
    root, labels = settings.input_dir, settings.participant_label
    signal = Signal(**settings.signal)
    stored: dict[str, list[FeatureRecord]] = {}
    departed = {}
    has_scans = root != tree.root
    if settings.level == "group":
        present = set(everyone_in(root, settings.input_type)) if has_scans else set()
        has_scans = bool(present)
        for name in tree.participants():
            records = [record for record in read_records(tree, name).values() if record]
            if records and (not labels or _plain(name) in map(_plain, labels)):
                if has_scans and name not in present:
                    departed[name] = "not in INPUT"
                else:
                    stored[name] = records
        if stored:
            signal = _agreed(stored_signal([one for own in stored.values() for one in own]), settings, tree)
    elif not has_scans:
        raise UsageError(f"INPUT and OUTPUT are both {root}. Give a new folder as OUTPUT.")
    dataset = discover(root, settings.input_type, labels, signal) if has_scans else None
    participants = tuple(dataset.participants if dataset else stored)
    if absent := [label for label in labels if _plain(label) not in map(_plain, participants)]:
        others = everyone_in(root, settings.input_type) if has_scans else tree.participants()
        if others:
            raise NoInputError(
                f"--participant-label: there are no scans of {listing(absent)}. {suggest(absent[0], others)}"
            )
    if not participants:
        raise nothing_found(root, settings.input_type)
    stored_atlases = sorted({record.atlas for own in stored.values() for record in own})
    held = dataset.atlases if dataset else stored_atlases
    if required_atlases:
        _check_model_atlases(required_atlases, held, settings)
    asked = required_atlases or settings.atlas or [atlas for atlas in stored_atlases if atlas in held]
    found = Survey(dataset, participants, signal, choose_atlases(asked, held), departed)
    source = f"{dataset.origin} in {root}" if dataset else f"stored features in {tree.root}"
    log.info("Found %d people: %s. Atlases: %s.", len(participants), source, listing(found.atlases, 20))
    if departed:
        log.warning("%d people in OUTPUT are not in INPUT, and are left out: %s.", len(departed), listing(departed))
    return found


def _plain(participant: str) -> str:
    """ABIDE's people are known both as 50002 and as 0050002."""
    return participant.removeprefix("sub-").lstrip("0")


def _agreed(stored: Signal, settings: Settings, tree: OutputTree) -> Signal:
    asked = replace(stored, **settings.signal)
    for name in settings.signal:
        if getattr(asked, name) != getattr(stored, name):
            raise UsageError(
                f"{flag_of(name)} {shown(getattr(asked, name))} contradicts the features in {tree.root}, where it is"
                f" {shown(getattr(stored, name))}. Leave the flag out, or run the participant level with it first."
            )
    return stored


def _check_model_atlases(required: Sequence[str], held: Sequence[str], settings: Settings) -> None:
    if lacking := [atlas for atlas in required if atlas not in held]:
        raise NoInputError(
            f"The trained models need series on {listing(lacking)}, but these people have only {listing(held)}."
            " Extract their series on the models' atlases, or train a model on these."
        )
    if settings.atlas and {atlas.casefold() for atlas in settings.atlas} != {atlas.casefold() for atlas in required}:
        raise UsageError(f"--atlas contradicts the trained models, which use {listing(required)}. Leave the flag out.")
