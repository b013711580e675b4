"""Back ends run steps. `cpu` and `cuda` do the work; `reference` is the oracle that tests them."""
