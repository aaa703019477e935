"""Denoising and inpainting, with a dictionary of patches that is learned from the image itself."""
