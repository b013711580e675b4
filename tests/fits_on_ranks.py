"""Run under mpiexec: fits each case with each plan, and prints how far that is from one process."""

import json
import sys
from collections import ChainMap

import numpy as np
import scipy.sparse
from helpers import use_every_thread
from sklearn.base import clone

import brisknet
from brisknet import layers
from brisknet.backends.cpu import team
from brisknet.parallel import sizes

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((203, 11), np.float32)
AMOUNTS = np.column_stack([np.sin(X[:, 0]) + X[:, 1] * X[:, 2], X[:, 3]])
CLASSES = (X[:, :5] + X[:, 5:10] ** 2).argmax(axis=1)
WEIGHTS = {"sample_weight": RANDOM.integers(3, size=len(X))}
MANY = RANDOM.standard_normal((3301, 11), np.float32)
IMAGES = RANDOM.integers(256, size=(len(X), 9, 8, 3), dtype=np.uint8)
OF_SEQUENCES = [
    layers.Conv1D(4, activation="tanh"),
    layers.BatchNorm(),
    *[layers.Shared("twice", layers.Residual(layers.SelfAttention(2)))] * 2,
    layers.Dropout(0.2),
    layers.GRU(5),
]
ALL, BY_ROWS = ("replicas", "ring", "split"), ("replicas", "ring")
# Adam's usual epsilon would turn the rounding of a gradient near zero into a whole step.
STEADY = {
    "max_iter": 2,
    "batch_size": 37,
    "epsilon": 1e-3,
    "learning_rate_init": 0.01,
    "alpha": 0.1,
}


def classifier(hidden, **settings):
    return brisknet.MLPClassifier(hidden, **{"activation": "tanh"} | STEADY | settings)


def regressor(hidden, **settings):
    return brisknet.MLPRegressor(
        hidden_layer_sizes=hidden, **{"activation": "tanh"} | STEADY | settings
    )


def convnet(*own):
    architecture = [layers.Conv2D(5, activation="tanh"), *own, layers.Dense(7, activation="tanh")]
    return brisknet.ConvNetClassifier(
        architecture, solver="sgd", max_iter=2, batch_size=29, flip=True
    )


def cascade(kind, **settings):
    return kind(max_units=2, max_iter=4, pool_size=5, solver="quickprop", alpha=0, **settings)


# A step of sgd without momentum is the gradient itself.
GRADIENT = {
    "solver": "sgd",
    "momentum": 0,
    "max_iter": 1,
    "batch_size": 203,
    "learning_rate_init": 1,
}
CASES = {
    "the gradient": (ALL, classifier((23,), **GRADIENT), X, CLASSES, {}),
    "two hidden layers": (ALL, regressor((23, 10), weight_decay=0.1), X, AMOUNTS, {}),
    "slabs and dropout": (ALL, classifier((150, 139, 131), dropout=0.2), X, CLASSES, {}),
    "four hidden layers": (ALL, classifier((7, 8, 5, 4), activation="relu"), X, CLASSES, WEIGHTS),
    "no hidden layer": (BY_ROWS, classifier(()), X, CLASSES > 1, {}),
    "batches that leave ranks idle": (
        ALL,
        classifier((70,), batch_size=2, max_iter=1),
        X[:21],
        CLASSES[:21],
        {},
    ),
    "no shuffling": (ALL, regressor((9,), shuffle=False), X, AMOUNTS, {}),
    "quickprop in slices": (
        ALL,
        regressor((131, 5), solver="quickprop", max_iter=3),
        MANY,
        np.sin(MANY[:, 0]),
        {},
    ),
    "rprop with restarts": (
        ALL,
        classifier((9,), solver="rprop", max_iter=4, restart_after=2),
        X,
        CLASSES,
        {},
    ),
    "lbfgs": (("replicas",), regressor((9,), solver="lbfgs", max_iter=3), X, AMOUNTS, {}),
    "early stopping": (ALL, regressor((70,), early_stopping=True), X, AMOUNTS, {}),
    "validation rows": (ALL, regressor((9,)), X, AMOUNTS, {"X_val": X[:2], "y_val": AMOUNTS[:2]}),
    "sparse rows": (ALL, classifier((131,)), scipy.sparse.csr_array(X * (X > 0)), CLASSES, {}),
    "windows": (
        ALL,
        regressor((9,)),
        brisknet.Windows([X[:90], X[90:]], 3),
        [AMOUNTS[:90], AMOUNTS[90:]],
        {},
    ),
    "cascade 2": (BY_ROWS, cascade(brisknet.CascadeRegressor), X, AMOUNTS, WEIGHTS),
    "cascor": (
        BY_ROWS,
        cascade(brisknet.CascadeClassifier, algorithm="cascor", early_stopping=False),
        X,
        CLASSES > 1,
        {},
    ),
    "convolutions": (
        ("replicas",),
        convnet(layers.MaxPool2D(), layers.Dropout(0.2)),
        IMAGES,
        CLASSES,
        {},
    ),
    "batch normalisation": (
        ("replicas",),
        convnet(layers.BatchNorm(), layers.Conv2D(4)),
        IMAGES,
        CLASSES,
        {},
    ),
    "a network of layers": (
        ("replicas",),
        brisknet.NetClassifier(OF_SEQUENCES, max_grad_norm=0.3, **STEADY),
        IMAGES[..., 0] / 255,
        CLASSES,
        WEIGHTS,
    ),
    "gelu": (BY_ROWS, classifier((150, 9), activation="gelu", dropout=0.2), X, CLASSES, {}),
    "a loss of one's own": (ALL, regressor((9,), loss=lambda p, t: (p - t) ** 4), X, AMOUNTS, {}),
    "tabular": (("replicas",), brisknet.TabularRegressor(n_members=1, max_iter=1), X, AMOUNTS, {}),
}
PAIRS = [f"{name} with {plan}" for name, (plans, *_) in CASES.items() for plan in plans]


def figures(model, X):
    outputs = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    parts = [*(outputs if isinstance(outputs, list) else [outputs]), *getattr(model, "coefs_", [])]
    parts += [model.history_["loss"], model.history_["validation_loss"]]
    return np.concatenate([np.ravel(each) for each in parts])


def main(threads):
    from mpi4py import MPI

    sizes.MOST_SLAB_FLOATS = 1  # so that small layers have several
    team.usable_cpus = lambda: threads
    use_every_thread(setattr)
    team.cgroups.most_cpus = lambda: None
    world, alone, found = MPI.COMM_WORLD, {}, {}
    for place, (name, (_, model, X, y, more)) in enumerate(CASES.items()):
        model.set_params(random_state=3, n_jobs=threads)
        if place % world.size == world.rank:  # the ranks share out the fits of one process
            alone[name] = figures(clone(model).fit(X, y, **more), X)
    expected = ChainMap(*world.allgather(alone))
    for name, (plans, model, X, y, more) in CASES.items():
        for plan in plans:
            own = figures(clone(model).set_params(parallel=plan).fit(X, y, **more), X)
            same = all(np.array_equal(own, each) for each in world.allgather(own))
            found[f"{name} with {plan}"] = float(np.abs(own - expected[name]).max()), same
    if not world.rank:
        print(json.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]))
