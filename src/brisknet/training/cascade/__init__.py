"""Cascade-Correlation and Cascade 2: a network that grows one frozen unit at a time."""
