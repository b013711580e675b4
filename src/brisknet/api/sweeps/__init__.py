"""Sweeps: many fits of one problem, compared by their score and their time."""
