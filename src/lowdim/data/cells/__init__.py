"""Cells as people type them, turned into numbers, dates and labels."""
