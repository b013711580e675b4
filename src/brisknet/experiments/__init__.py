"""Work that takes many runs (tuning, the batch-size study, pruning), and the figures of it all."""
