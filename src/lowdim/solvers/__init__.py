"""Linear operators, and the numerical methods that run on them."""
