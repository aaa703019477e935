"""Kernel PCA: the kernels, the exact and the landmark solvers, and the way back to the rows."""
