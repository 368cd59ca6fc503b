"""Model providers, and the neutral history that they all read."""
