"""What one unit of a code has learned, by the tests of Le et al. 2012."""
