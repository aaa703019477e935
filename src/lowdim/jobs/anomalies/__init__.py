"""Finding unusual rows, and saying why."""
