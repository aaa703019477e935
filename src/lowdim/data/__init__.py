"""File readers and writers, and the codecs that turn users' data into numbers and back."""
