"""Codecs: a user's rows to numbers for an estimator, and back."""
