"""brisknet's work, from a file to a result: what the command line, the server and Python all call.

Each of `training.train`, `prediction.predict`, `evaluation.evaluate`, `sweeps.running.sweep` and
`pruning.prune` takes a request from `config.requests` and a `Listener` for its events. Everything
that is decided about the user's data is decided here or below, so the three doors cannot disagree.
"""
