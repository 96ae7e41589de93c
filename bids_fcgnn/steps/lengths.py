"""What the scans' headers tell of their lengths, before any is read."""

from bids_fcgnn.errors import DataError, listing
from bids_fcgnn.records import Dataset
from bids_fcgnn.settings import Settings
from bids_fcgnn.steps.schemes import FEWEST_PEOPLE


def too_short(dataset: Dataset, fewest: int, settings: Settings, has_trained: bool) -> str | None:
    """Name the people with fewer frames than a model needs, if the command cannot do without them."""
    # Commands on region series need none of the imaging libraries.
    from bids_fcgnn.inputs.scans import open_scan

    trains = settings.model and not (has_trained or settings.is_array_job or settings.no_scores)
    needed, short, enough = FEWEST_PEOPLE if trains else 1, [], 0
    for participant, runs in dataset.runs.items():
        try:
            frames = sum(open_scan(run.scans, dataset.origin.space).frames for run in runs if run.scans)
        except DataError:
            # It is reported when it is read.
            frames = fewest
        if frames < fewest:
            short.append(f"{participant} has {frames}")
        elif (enough := enough + 1) >= needed:
            return None
    return listing(short, 3) if short and (not enough or enough + len(short) >= needed) else None
