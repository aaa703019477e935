"""What an autoencoder is made of: a network, a corruption, a bottleneck and a likelihood."""
