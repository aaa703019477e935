"""The public Model, fit, load and scan."""
