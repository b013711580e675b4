"""Models as self-contained C99 headers."""
