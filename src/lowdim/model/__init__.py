"""A codec joined to an estimator."""
