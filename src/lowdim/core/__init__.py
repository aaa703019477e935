"""What every method shares: the estimator contract, rows, workers, devices and the model file."""
