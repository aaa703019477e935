"""Boltzmann machines and the generative adversarial network."""
