"""Training a forecaster: its members, the made-up series that teach them, and its intervals."""
