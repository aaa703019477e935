"""Boltzmann machines: the RBM, the deep belief network and the deep Boltzmann machine."""
