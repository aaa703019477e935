"""The reports of the jobs, one to a file."""
