"""The client of a training server. It needs no extra package, and for jobs not even NumPy."""
