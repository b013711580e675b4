"""The tabular models: a recipe from the data, members trained by it, and their calibration."""
