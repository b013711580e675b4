"""Plain data: networks, models and steps, and the formulas that every back end shares."""
