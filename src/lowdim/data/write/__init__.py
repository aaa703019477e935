"""Writers: chunks of results to a file, in the format that its name says."""
