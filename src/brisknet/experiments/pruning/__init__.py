"""Pruning a model step by step, and what each density costs and gains."""
