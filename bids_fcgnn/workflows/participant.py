"""The participant workflow: one node for each batch of people whose features are not up to date."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

from bids_fcgnn.steps.features import FeatureJob
from bids_fcgnn.workflows.engine import Engine, Task

log = logging.getLogger(__name__)

# Series files are small: a node per person would spend more on scheduling than on work.
SMALLEST_BATCH, LARGEST_BATCH = 12, 50


def run_participant_wf(job: FeatureJob, engine: Engine) -> dict[str, str]:
    """Return the message of each person whose files could not be used."""
    everyone = job.dataset.participants
    with ThreadPoolExecutor(engine.cores) as threads:
        todo = [name for name, done in zip(everyone, threads.map(job.is_done, everyone), strict=True) if not done]
    if len(todo) < len(everyone):
        log.info("The features of %d people are up to date.", len(everyone) - len(todo))
    size = min(LARGEST_BATCH, max(SMALLEST_BATCH, math.ceil(len(todo) / engine.cores)))
    batches = [todo[start : start + size] for start in range(0, len(todo), size)]
    tasks = {f"features_{index:05}": Task(job.only(batch), len(batch)) for index, batch in enumerate(batches)}
    failures = engine.run(f"Connectomes of {len(todo)} people", tasks)
    return dict(sorted(failure for batch in failures.values() for failure in batch.items()))
