"""Short vectors that keep their nearest neighbours."""
