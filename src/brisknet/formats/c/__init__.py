"""Exporting a model as a self-contained C99 header."""
