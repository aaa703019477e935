"""Sparse codes of rows in a fixed dictionary."""
