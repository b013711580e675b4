"""Networks, models and steps as plain data, and the formulas that every back end evaluates."""
