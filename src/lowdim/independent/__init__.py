"""Independent components, and measures of dependence."""
