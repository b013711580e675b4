"""A search over settings, which weighs each trial's score against its training time."""
