"""The choices that change how fast a layer runs, and never what it computes."""
