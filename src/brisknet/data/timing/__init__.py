"""Time in a table: its columns, its step and seasons, and the order and gaps of its series."""
