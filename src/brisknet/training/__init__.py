"""Training: one driver, the learners that it drives, and what they need."""
