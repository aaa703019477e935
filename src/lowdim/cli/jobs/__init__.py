"""The commands that put codes to work, one to a file."""
