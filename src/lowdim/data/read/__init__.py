"""Readers: a file, a frame or an array in, a `Table` or `Numbers` out."""
