"""Training a forecaster, and forecasting, scoring and backtesting with one."""
