"""From the files of a layout to the runs that the flags select: one variant for the whole cohort."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bids_fcgnn.errors import DataError, NoInputError, UsageError, listing, suggest
from bids_fcgnn.records import Run
from bids_fcgnn.settings import Signal

RUN_ENTITIES = ("ses", "task", "acq", "ce", "rec", "dir", "run", "echo")


@dataclass(frozen=True)
class Candidate:
    """One file of region series, before any is chosen."""

    path: Path
    participant: str
    entities: Mapping[str, str]
    atlas: str
    space: str | None
    #: How it was cleaned, in the layout's own words.
    denoising: str
    companions: Mapping[str, Path] = field(default_factory=dict)


def entities_of(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9+.]+)(?=_)", path.name))


def run_entities(entities: Mapping[str, str]) -> dict[str, str]:
    return {name: entities[name] for name in RUN_ENTITIES if name in entities}


def func_folders(root: Path, participants: Sequence[str]) -> Iterator[list[Path]]:
    """Yield the files of each func folder. Only the folders of the people asked for are opened."""
    for person in [root / name for name in participants] or sorted(root.glob("sub-*/")):
        for folder in sorted([*person.glob("func/"), *person.glob("ses-*/func/")]):
            yield sorted(folder.glob("sub-*"))


def select(candidates: Sequence[Candidate], signal: Signal) -> tuple[list[Candidate], dict[str, str]]:
    """Return the files that the flags select, and the people who have none of them, with the reason."""
    chosen = list(candidates)
    left_out: dict[str, str] = {}
    criteria: list[tuple[str, Callable[[Candidate], str | None], Callable[[Counter[str]], Sequence[str]]]] = [
        ("session", lambda one: one.entities.get("ses"), lambda _: signal.session_label),
        ("task", lambda one: one.entities.get("task"), lambda found: signal.task_id or _rest_tasks(found)),
        ("space", lambda one: one.space, lambda found: [signal.space] if signal.space else _best_space(found)),
        ("denoising", lambda one: one.denoising, lambda found: _denoising(found, signal.denoise_strategy)),
    ]
    for what, value_of, choose in criteria:
        people = {(one.participant, value) for one in chosen if (value := value_of(one))}
        found = Counter(value for _, value in sorted(people))
        if not (wanted := choose(found)):
            continue
        kept = [one for one in chosen if (value_of(one) or "").casefold() in map(str.casefold, wanted)]
        if not kept:
            raise NoInputError(f"No run has the {what} {listing(wanted)}. {suggest(wanted[0], found)}")
        lost = {one.participant for one in chosen} - {one.participant for one in kept}
        left_out |= dict.fromkeys(sorted(lost), f"no run with the {what} {listing(wanted)}")
        chosen = kept
    return chosen, left_out


def _rest_tasks(found: Counter[str]) -> list[str]:
    tasks = [task for task in found if task.casefold().startswith("rest")] or list(found)
    if len(tasks) > 1 and not tasks[0].casefold().startswith("rest"):
        raise UsageError(f"INPUT has no rest task, and several others: {listing(tasks)}. Choose with --task-id.")
    return tasks


def _best_space(found: Counter[str]) -> list[str]:
    """Surfaces first, then the space that most people have."""
    return sorted(found, key=lambda space: (space != "fsLR", -found[space], space))[:1]


def _denoising(found: Counter[str], strategy: str) -> list[str]:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name).casefold()

    if strategy not in ("auto", "none"):
        if not (named := [name for name in found if letters(name) == letters(strategy)]):
            raise UsageError(
                f"--denoise-strategy {strategy} cannot be applied: these series are already denoised"
                f" ({listing(found)}). Leave the flag out, or name one of those."
            )
        return named
    if len(found) > 1:
        raise UsageError(
            f"INPUT holds series denoised in several ways: {listing(found)}. Choose with --denoise-strategy."
        )
    return list(found)


def gather_runs(candidates: Iterable[Candidate]) -> dict[str, tuple[Run, ...]]:
    """Join the files of each run's atlases."""
    grouped: dict[tuple[str, tuple[tuple[str, str], ...]], dict[str, Candidate]] = defaultdict(dict)
    for one in candidates:
        first = grouped[one.participant, tuple(one.entities.items())].setdefault(one.atlas, one)
        if first is not one:
            raise DataError(f"{first.path} and {one.path} are the same run and atlas. Move one of them out of INPUT.")
    runs: dict[str, list[Run]] = defaultdict(list)
    for (participant, entities), atlases in sorted(grouped.items()):
        series = {atlas: one.path for atlas, one in sorted(atlases.items())}
        runs[participant].append(Run(participant, dict(entities), series, atlases[min(atlases)].companions))
    return {participant: tuple(own) for participant, own in runs.items()}
