"""Reading data for a new model: what the columns are, what the task is, and the rows to learn."""
