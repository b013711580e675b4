"""Work that takes many runs (tuning, the batch-size study, pruning, explanations), and figures."""
