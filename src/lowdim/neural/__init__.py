"""Autoencoder parts, the one trainer and the named presets."""
