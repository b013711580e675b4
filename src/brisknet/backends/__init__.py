"""Back ends run steps. `cpu` does the work; `reference` is the plain statement that tests it."""
