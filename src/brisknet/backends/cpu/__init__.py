"""The CPU back end: steps become flat lists of kernel calls, replayed by a native loop."""
