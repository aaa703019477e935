"""The masked autoencoder, for token sequences and for images."""
