"""Tables of many series, and how a forecaster sees them."""
