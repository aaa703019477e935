"""Filling missing cells, with a blend of guessers that is fitted and judged on cells hidden from it."""
