"""The scikit-learn classes: they check arguments, encode data and call training."""
