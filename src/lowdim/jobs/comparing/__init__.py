"""Which method, and how long a code: every method that suits the data, on one split."""
