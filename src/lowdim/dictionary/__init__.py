"""Dictionaries in which each row is a sum of a few atoms."""
