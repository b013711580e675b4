"""Reading data for a model that exists: its inputs, and any targets to score it on."""
