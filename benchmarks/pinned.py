"""Whether a change moved any seeded result or speed: the working tree beside an earlier commit.

    python -m benchmarks.pinned COMMIT

Both trees train the eight standard networks, three convolutional ones, the tabular presets and a
cascade through the public estimators, in processes that take turns. It fails if any predictions do
not have the same bits.
"""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import STANDARD

ROOT = Path(__file__).parents[1]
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


def serve():
    """Fit the workload that each line of input names, and answer with its digest and seconds."""
    warnings.simplefilter("ignore")
    known = {name: (make, data()) for name, make, data in workloads()}
    print(json.dumps(list(known)), flush=True)
    for line in sys.stdin:
        make, (X, y) = known[line.strip()]
        model, started = make(), time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - started
        outputs = getattr(model, "predict_proba", model.predict)(X[:512])
        print(json.dumps([hashlib.sha256(outputs.tobytes()).hexdigest(), seconds]), flush=True)


def started(source):
    command = [sys.executable, "-c", "from benchmarks.pinned import serve; serve()"]
    path = {"PYTHONPATH": os.pathsep.join(map(str, (source, ROOT)))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | path, **pipes)


def fitted(process, name):
    print(name, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def compare(earlier, now):
    """Print a row for each workload, and return whether all have the same bits."""
    names, _ = (json.loads(each.stdout.readline()) for each in (earlier, now))
    print("| Workload | Same bits | Earlier, s | Now, s | Speed, now over earlier |")
    print("|---|---|--:|--:|--:|")
    all_same = True
    for name in names:
        rounds = [[fitted(each, name) for each in (earlier, now)] for _ in range(1 + ROUNDS)]
        is_same = len({digest for pair in rounds for digest, _ in pair}) == 1
        seconds = np.array(
            [[each for _, each in pair] for pair in rounds[1:]]
        )  # the first compiles
        (before, after), ratio = np.median(seconds, 0), np.median(seconds[:, 0] / seconds[:, 1])
        print(
            f"| {name} | {'yes' if is_same else 'NO'} | {before:.3f} | {after:.3f} | {ratio:.2f} |"
        )
        all_same &= is_same
    return all_same


def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "src.tar")
        subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=ROOT, check=True)
        with tarfile.open(archive) as content:
            content.extractall(folder, filter="data")
        with started(Path(folder, "src")) as earlier, started(ROOT / "src") as now:
            sys.exit(0 if compare(earlier, now) else "Some results have changed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
