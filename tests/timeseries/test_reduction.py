import numpy as np
import pytest
from scipy.sparse import random_array

from bids_fcgnn.timeseries.reduction import reduce_blocks, reduce_frames


def by_frames(values, operator):
    return reduce_frames(lambda: iter(values), len(values), operator)


def by_blocks(values, operator):
    blocks = ((start, values.T[start : start + 7].copy()) for start in range(0, values.shape[1], 7))
    return reduce_blocks(blocks, len(values), operator)


@pytest.mark.parametrize("reduce", [by_frames, by_blocks])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint8])
def test_equals_the_weighted_mean_of_the_live_points(reduce, dtype):
    random = np.random.default_rng(0)
    values = random.uniform(1, 250, (12, 60)).astype(dtype)
    values[:, :5], values[:, 5:10] = 0, 77
    values[-1, 10:15] = values[0, 10:15]
    values[:-1, 15] = 3
    if dtype in (np.float32, np.float64):
        values[0, 20], values[4, 21], values[9, 22], values[:, 23] = np.nan, np.nan, np.inf, np.nan
    weights = random_array((9, 60), density=0.4, rng=random, dtype=np.float32).tolil()
    weights[0, 10:] = 0
    live = np.isfinite(values).all(axis=0) & (values != values[0]).any(axis=0)
    dense = weights.toarray().astype(float)[:, live]
    reduced = reduce(values, weights.tocsr())
    assert np.isnan(reduced.means(slice(0, 1))).all()
    np.testing.assert_allclose(reduced.means(slice(1, 9)), values[:, live] @ dense[1:].T / dense[1:].sum(axis=1), 1e-5)
    np.testing.assert_allclose(reduced.weights, dense.sum(axis=1))


def test_a_scan_is_opened_once_unless_a_point_turns_nan_late():
    values, passes = np.random.default_rng(0).normal(size=(6, 4)), []
    operator = random_array((2, 4), density=1, dtype=np.float32, format="csr")
    for frame, expected in ((0, 1), (3, 2)):
        values[frame, frame] = np.nan
        passes.clear()
        reduce_frames(lambda: passes.append(1) or values, 6, operator)
        assert len(passes) == expected
