"""`brisknet.Network`: a network that stays loaded between calls, with its data and its solver.

`network` is the public class. It sends each command to an `engine`, here or on a server.
"""
