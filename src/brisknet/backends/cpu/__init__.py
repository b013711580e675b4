"""The CPU back end: steps become flat lists of kernel calls, replayed by a native loop.

`lowering` turns each operation into a task, which has a *partition* for each thread: the list of
kernel calls that the thread makes. `program` orders tasks into phases between barriers, and `team`
runs them. `backend` does this once for each step and size of batch, and keeps the result.
"""
