"""Lowering the stages of a convolutional network to calls of CPU kernels."""
