"""Training convolutional networks."""
