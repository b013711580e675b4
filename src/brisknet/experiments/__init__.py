"""Many runs and what is learnt from them: the tuning problems and the batch-size study."""
