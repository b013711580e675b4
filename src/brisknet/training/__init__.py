"""Training in one process: a driver that judges epochs, and each family's learners under it.

`families.train` is the way in. A perceptron goes from there through `trainer`, `driver` and
`descent` to a back end's kernels.
"""
