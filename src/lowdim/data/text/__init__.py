"""Documents: telling them from tables, reading them, and their codecs."""
