"""The estimator contract, folds, the training loop and metrics."""
