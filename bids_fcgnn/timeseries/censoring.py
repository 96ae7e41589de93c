"""Head motion, and the frames that are dropped for it."""

import numpy as np
from numpy.typing import NDArray

HEAD_RADIUS_MM = 50


def framewise_displacement(translations: NDArray[np.float64], radians: NDArray[np.float64]) -> NDArray[np.float64]:
    """Power et al. 2012, in mm. The first frame has none."""
    steps = np.abs(np.diff(np.hstack([translations, HEAD_RADIUS_MM * radians]), axis=0)).sum(axis=1)
    return np.concatenate([[np.nan], steps])


def drop_short_stretches(kept: NDArray[np.bool_], shortest: int) -> NDArray[np.bool_]:
    """Also censor each stretch of fewer than `shortest` kept frames."""
    stretch = np.cumsum(~kept)
    return np.asarray(kept & (np.bincount(stretch, weights=kept)[stretch] >= shortest))
