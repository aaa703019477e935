"""Methods whose codes are linear in the data."""
