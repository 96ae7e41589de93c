"""Targets: which columns, whether they are classes, and which class is positive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bids_fcgnn.errors import DataError, UsageError, listing
from bids_fcgnn.inputs.phenotypes import Phenotypes
from bids_fcgnn.inputs.tables import plain_name
from bids_fcgnn.inputs.values import as_categories, as_numbers, category_key, holds_numbers, is_number
from bids_fcgnn.records import Target

HCP_TARGETS = (
    "Endurance_AgeAdj",
    "CardSort_AgeAdj",
    "PicSeq_AgeAdj",
    "Language_Task_Story_Avg_Difficulty_Level",
    "PMAT24_A_CR",
)
DIAGNOSES = ("DX_GROUP", "diagnosis", "group")
MOST_CLASSES = 20
_CONTROLS = {
    *("control", "controls", "ctrl", "ctl", "con", "hc", "nc", "cn", "tc", "td", "tdc", "healthy", "healthycontrol"),
    *("typical", "typicallydeveloping", "neurotypical", "normal", "placebo", "sham", "unaffected"),
    *("0", "no", "n", "false", "none", "negative"),
}
_MISSING_CODES = (-999.0, -99.0, 99.0, 999.0, 9999.0)


@dataclass(frozen=True)
class Observations:
    """A target, with the value of each person who has one."""

    target: Target
    values: Mapping[str, float | str]
    #: What the user should check about how the column was read.
    doubts: tuple[str, ...] = ()


def default_targets(phenotypes: Phenotypes) -> list[str]:
    if scores := [found for name in HCP_TARGETS if (found := phenotypes.first_of([name]))]:
        return scores
    return [found] if (found := phenotypes.first_of([*DIAGNOSES, "age"])) else []


def usable_columns(phenotypes: Phenotypes) -> list[str]:
    """Return the columns that could be targets."""
    usable = []
    for column in phenotypes.columns:
        try:
            read_target(phenotypes, column, "auto", ())
        except DataError:
            continue
        usable.append(column)
    return usable


def read_target(phenotypes: Phenotypes, column: str, task_kind: str, positive: Sequence[str]) -> Observations:
    cells = phenotypes.cells(column)
    categories = as_categories(cells)
    levels = sorted(set(categories.values()))
    if len(levels) < 2:
        holds = f"is {levels[0]!r} for all {len(cells)} people" if levels else "has no value for anyone"
        raise DataError(
            f"{column} in {listing(phenotypes.paths)} {holds} with scans, so there is nothing to predict."
            " Choose another --target."
        )
    is_diagnosis = plain_name(column) in map(plain_name, DIAGNOSES)
    coded = (len(levels) == 2 or is_diagnosis) and all(map(is_number, levels))
    if task_kind == "regression" or (task_kind == "auto" and holds_numbers(cells) and not coded):
        numbers = as_numbers(cells, column)
        return Observations(Target(column), numbers, _doubts(column, set(numbers.values()), task_kind))
    if len(levels) > MOST_CLASSES:
        raise DataError(
            f"{column} has {len(levels)} different values ({listing(levels, 3)}), and a target can have at most"
            f" {MOST_CLASSES} classes. For regression, write plain numbers in it."
        )
    chosen, sure = _positive_class(column, levels, positive)
    doubt = f"The positive class of {column} cannot be told, so {chosen!r} was taken. Set it with --positive-class."
    return Observations(Target(column, tuple(levels), chosen), categories, () if sure else (doubt,))


def _doubts(column: str, values: set[float], task_kind: str) -> tuple[str, ...]:
    doubts = []
    if task_kind == "auto" and len(values) <= 5 and all(value.is_integer() for value in values):
        doubts.append(f"{column} is read as a quantity. If its values name classes, add --task-kind classification.")
    if others := values.difference(_MISSING_CODES):
        reach = 2 * (max(others) - min(others))
        doubts += [
            f"{column} holds {code:g}, far from its other values. If that means missing, write n/a: it is trained on."
            for code in _MISSING_CODES
            if code in values and not min(others) - reach <= code <= max(others) + reach
        ]
    return tuple(doubts)


def _positive_class(column: str, classes: Sequence[str], given: Sequence[str]) -> tuple[str | None, bool]:
    """Return the positive class, and whether it is more than a guess. Three classes or more need none."""
    named = [name for name in classes if category_key(name) in map(category_key, given)]
    if len(named) > 1:
        raise UsageError(f"--positive-class names several classes of {column}: {listing(named)}. Give one.")
    if named or len(classes) > 2:
        return next(iter(named), None), True
    if plain_name(column) == "dxgroup" and list(classes) == ["1", "2"]:
        return "1", True
    cases = [name for name in classes if name.startswith("-") or plain_name(name) not in _CONTROLS]
    return (cases[0], True) if len(cases) == 1 else (classes[-1], False)


def check_positive_classes(given: Sequence[str], targets: Sequence[Target]) -> None:
    classes = [name for target in targets for name in target.classes]
    for name in given:
        if category_key(name) not in map(category_key, classes):
            known = f"Choose from: {listing(classes, MOST_CLASSES)}." if classes else "No target has classes."
            raise UsageError(f"--positive-class {name} is not a class of any target. {known}")


def read_like(phenotypes: Phenotypes, target: Target) -> dict[str, float | str]:
    """Read the column of a trained model's target, with that model's spelling of each class."""
    cells = phenotypes.cells(target.column)
    if not target.classes:
        return dict(as_numbers(cells, target.column))
    spellings = {category_key(name): name for name in target.classes}
    return {person: spellings.get(category_key(cell.text), cell.text) for person, cell in cells.items()}
