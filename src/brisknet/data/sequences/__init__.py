"""Sequences of frames, from files, sound or tables, and the series that `--lags` forecasts."""
