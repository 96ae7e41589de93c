import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn import metrics

from bids_fcgnn.learning.conformal import half_width
from bids_fcgnn.learning.metrics import (
    Predictions,
    resample_weights,
    resampled_metrics,
    resampled_within_site,
    with_interval,
)

FOLDS = np.arange(90)[None] % 3


def fold_mean(function, weights):
    return np.mean([function(np.repeat(np.arange(90), (weights * (FOLDS[0] == k)).astype(int))) for k in range(3)])


def test_regression_metrics_equal_scikit_learn_on_each_resample():
    random = np.random.default_rng(0)
    y = random.normal(50, 10, 90)
    guess = y + random.normal(3, 9, 90)
    weights = resample_weights(np.arange(90) // 2, 0, 3)
    ours = resampled_metrics(Predictions(y, guess[None, :, None], FOLDS), weights)
    oracles = {"r": lambda a, b: pearsonr(a, b)[0], "r2": metrics.r2_score, "mae": metrics.mean_absolute_error}
    for name, oracle in oracles.items():
        expected = [fold_mean(lambda i, oracle=oracle: oracle(y[i], guess[i]), row) for row in weights]
        np.testing.assert_allclose(ours[name], expected)


@pytest.mark.parametrize("positive", [0, 1])
def test_class_metrics_equal_scikit_learn_with_ties(positive):
    random = np.random.default_rng(1)
    y = (random.random(90) < 0.4).astype(int)
    p = np.round(0.25 * y + 0.7 * random.random(90), 1) + 0.01
    weights = resample_weights(np.arange(90), 0, 3)
    ours = resampled_metrics(Predictions(y, np.stack([1 - p, p], axis=1)[None], FOLDS, positive), weights)
    oracles = {
        "auc": lambda i: metrics.roc_auc_score(y[i], p[i]),
        "accuracy": lambda i: metrics.accuracy_score(y[i], p[i] > 0.5),
        "balanced_accuracy": lambda i: metrics.balanced_accuracy_score(y[i], p[i] > 0.5),
        "sensitivity": lambda i: metrics.recall_score(y[i], p[i] > 0.5, pos_label=positive),
        "specificity": lambda i: metrics.recall_score(y[i], p[i] > 0.5, pos_label=1 - positive),
    }
    for name, oracle in oracles.items():
        np.testing.assert_allclose(ours[name], [fold_mean(oracle, row) for row in weights])


def test_small_folds_are_pooled_and_three_classes_average_one_against_the_rest():
    random = np.random.default_rng(2)
    y, p = np.arange(24) % 3, random.dirichlet(np.ones(3), 24)
    ours = resampled_metrics(Predictions(y, p[None], np.arange(24)[None] // 6), np.ones((1, 24)))
    assert ours["auc"][0] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))


def test_a_constant_prediction_has_no_r():
    predictions = Predictions(np.arange(90.0), np.full((1, 90, 1), 0.1), FOLDS)
    assert np.isnan(with_interval(resampled_metrics(predictions, resample_weights(np.arange(90), 0, 5))["r"])).all()


def test_families_are_resampled_whole():
    weights = resample_weights(np.array(["a", "b", "a", "c"]), 0, 50)
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[1:, [0, 1, 3]].sum(axis=1) == 3).all()


def test_intervals_cover_the_true_correlation():
    random, hits = np.random.default_rng(0), 0
    for seed in range(150):
        y, noise = random.normal(size=(2, 150))
        predictions = Predictions(y, (y + noise)[None, :, None], np.arange(150)[None] % 3)
        _, low, high = with_interval(resampled_metrics(predictions, resample_weights(np.arange(150), seed, 300))["r"])
        hits += low <= 0.5**0.5 <= high
    assert 0.87 <= hits / 150 <= 0.99


def test_within_site_figures_ignore_what_the_site_explains():
    random = np.random.default_rng(0)
    sites = np.arange(90) // 30
    own, noise = random.normal(size=(2, 90))
    y, guess = 10 * sites + own, 10 * sites + own + noise
    cell = 3 * sites + FOLDS[0]
    centred = [values - (np.bincount(cell, values) / np.bincount(cell))[cell] for values in (y, guess)]
    name, r = resampled_within_site(Predictions(y, guess[None, :, None], FOLDS), sites, np.ones((1, 90)))
    assert (name, r[0]) == ("r", pytest.approx(pearsonr(*centred)[0]))
    case, p = (own + sites > 1).astype(int), 1 / (1 + np.exp(-guess / 10))
    pairs = [p[i] > p[j] for i in range(90) for j in range(90) if cell[i] == cell[j] and case[i] > case[j]]
    classes = Predictions(case, np.stack([1 - p, p], axis=1)[None], FOLDS)
    assert resampled_within_site(classes, sites, np.ones((1, 90)))[1][0] == pytest.approx(np.mean(pairs))


def test_conformal_intervals_cover_nine_in_ten():
    errors = np.random.default_rng(0).standard_t(3, (4000, 20))
    assert np.mean([abs(row[0]) <= half_width(row[1:]) for row in errors]) == pytest.approx(0.9, abs=0.015)
    assert half_width(errors[0, :8]) is None
