"""The sections of a model's report. Each function gives a `Section`, or None if it has nothing to show."""
