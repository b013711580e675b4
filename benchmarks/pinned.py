"""Whether a change moved any seeded result or speed: the working tree beside an earlier commit.

    python -m benchmarks.pinned COMMIT

Both trees train the eight standard networks, three convolutional ones, the tabular presets and a
cascade through the public estimators, in processes that take turns. It fails if any predictions do
not have the same bits.
"""

import hashlib
import sys
from functools import cache, partial

import numpy as np

from benchmarks import timing
from benchmarks.cases import STANDARD
from benchmarks.earlier import asking

ROUNDS = 15


def workloads():
    """Each is a name, a function that makes the estimator, and a function that makes its data."""
    import brisknet

    for case in STANDARD:
        sizes, batch_size, _ = case
        settings = {"batch_size": batch_size, "max_iter": 4, "random_state": 0}
        make = partial(brisknet.MLPRegressor, hidden_layer_sizes=sizes[1:-1], **settings)
        yield f"{case.name}, batch {batch_size}", make, case.data
    yield "LeNet-5", partial(brisknet.ConvNetClassifier, max_iter=2, random_state=0), images
    one_epoch = partial(brisknet.ConvNetClassifier, max_iter=1, random_state=0)
    yield "small VGG", partial(one_epoch, "small_vgg"), partial(images, 2048)
    vgg16 = partial(one_epoch, "vgg16", batch_size=8, hidden_layer_sizes=(1024, 1024))
    yield "VGG-16", vgg16, partial(images, 64, (64, 64, 3))
    yield "tabular, fast", partial(brisknet.TabularClassifier, random_state=0), table
    yield (
        "tabular, best",
        partial(brisknet.TabularClassifier, preset="best", random_state=0),
        partial(table, 1500),
    )
    yield "cascade", partial(brisknet.CascadeClassifier, max_units=10, random_state=0), table


def images(count=8192, shape=(28, 28)):
    pixels = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return pixels, pixels.reshape(count, shape[0], -1)[:, :10, 0].argmax(axis=1)


def table(rows=5000):
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 8)), columns=list("abcdefgh"))
    frame["town"] = random.choice([f"town {each}" for each in range(20)], len(frame))
    return frame, (frame["a"] * frame["b"] + frame["town"].str.len() / 7 > 1).to_numpy()


@cache
def prepared(name):
    make, data = next(each[1:] for each in workloads() if each[0] == name)
    return make, data()


def fitted(name):
    """Fit a workload, and give the digest of its predictions and its seconds."""
    make, (X, y) = prepared(name)
    model = make()
    seconds = timing.seconds(partial(model.fit, X, y))
    outputs = getattr(model, "predict_proba", model.predict)(X[:512])
    return hashlib.sha256(outputs.tobytes()).hexdigest(), seconds


def compare(earlier, now):
    """Print a row for each workload, and return whether all have the same bits."""
    timing.print_header("Workload", "Same bits", "Earlier, s", "Now, s", "Speed, now over earlier")
    all_same = True
    for name, _, _ in workloads():
        rounds = [[fit(name) for fit in (earlier, now)] for _ in range(1 + ROUNDS)]
        is_same = len({digest for pair in rounds for digest, _ in pair}) == 1
        seconds = np.array(
            [[each for _, each in pair] for pair in rounds[1:]]
        )  # the first compiles
        (before, after), ratio = np.median(seconds, 0), np.median(seconds[:, 0] / seconds[:, 1])
        cells = f"{before:.3f}", f"{after:.3f}", f"{ratio:.2f}"
        timing.print_row(name, "yes" if is_same else "NO", *cells)
        all_same &= is_same
    return all_same


def main(commit):
    question = __spec__.name, fitted.__name__
    with asking(commit, *question) as earlier, asking(None, *question) as now:
        sys.exit(0 if compare(earlier, now) else "Some results have changed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
