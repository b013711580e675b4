"""Writes a folder of files that every later brisknet must open. Their data is made up.

    cd tests && python -m stored.write NUMBER

Add a folder, with the next free number, when a release stores something new. Never change one
that has been released.
"""

import json
import shutil
import sqlite3
import sys
import warnings
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sequence_files import write_wav
from series_tables import shops as shops_of
from serving import serving
from stored.common import behaviour, counting_work, examples

import brisknet
from brisknet import (
    CascadeClassifier,
    CascadeRegressor,
    ConvNetClassifier,
    Lags,
    MLPClassifier,
    MLPRegressor,
    NetClassifier,
    NetRegressor,
    TabularClassifier,
    TabularRegressor,
    layers,
)
from brisknet import math as bm
from brisknet.cli.app import app

ROWS = 80
SEED = {"random_state": 0}
SMALL = {"hidden_layer_sizes": 4, "max_iter": 4, **SEED}
EVERY_STAGE = [
    layers.Conv2D(3, 3, padding="same", activation="identity"),
    layers.BatchNorm(activation="relu"),
    layers.MaxPool2D(),
    layers.Conv2D(2, 3, padding=1, activation="tanh"),
    layers.AvgPool2D(),
    layers.Dropout(0.1),
    layers.Dense(4),
]
OF_IMAGES = [
    layers.BatchNorm(),
    layers.Conv2D(4, padding="same", dilation=2, activation="gelu"),
    layers.Concat([layers.Conv2D(4, 2, 2, groups=4), layers.MaxPool2D()]),
    layers.Frozen(layers.Conv2D(2, 2, groups=2)),
    layers.Upsample(),
    layers.Dropout(0.1),
    layers.GlobalAvgPool(),
]
OF_SEQUENCES = [
    layers.Conv1D(4, 2, padding="causal"),
    *[layers.Shared("twice", layers.Residual([layers.LayerNorm(), layers.Dense(4)]))] * 2,
    layers.GRU(2, sequences=True, bidirectional=True),
    layers.MaxPool1D(),
    layers.AvgPool1D(2, 1),
    layers.LSTM(3),
]
OF_TOKENS = [
    layers.Embedding(5, 4),
    layers.Positions(),
    layers.SelfAttention(2, causal=True),
    layers.RMSNorm(),
    layers.Concat([layers.GlobalMaxPool(), layers.Flatten()]),
    layers.Activation(lambda x: x * bm.tanh(x)),
    layers.Reshape((2, -1)),
]
ONE_CONVOLUTION = [layers.Conv2D(3, 3), layers.MaxPool2D()]
TABLE = "data/classes.csv --target answer"
IMAGES = "data/images.npy --labels data/image-labels.npy"
FORECASTER = "--known promotion,price,feast --numeric visits --lags 14 --members 2 --hidden 4"
MODEL_COMMANDS = {
    "trained-mlp": ("classes.csv", "--target answer --model mlp --hidden 4 --validation 0.2"),
    "windows-of-a-table": ("walks.csv", "--target answer --window 3 --group walk --hidden 4"),
    "counts": ("shops.csv", "--target answer --loss poisson --members 1 --hidden 4"),
    "trend": ("shops.csv", "--target answer --members 1 --hidden 4"),
    "forecast-of-shops": ("shop-series.csv", "--target sold --lags 3 --group shop --hidden 4"),
    "forecaster": ("panel.csv", FORECASTER),
    "dscnn": ("sounds", "--model dscnn --filters 2,2 --bands 4"),
    "windows-of-sound": ("sounds", "--window 3 --bands 4 --hidden 4"),
}
INTERRUPTED = {
    "adam": f"train {TABLE} --model mlp --hidden 4 --epochs 6 --dropout 0.1 --validation 0.2",
    "rprop": f"train {TABLE} --solver rprop --hidden 4 --epochs 6",
    "tabular": f"train {TABLE} --members 2 --hidden 4 --epochs 4",
    "cascade": "train data/walks.csv --target colour --max-units 4 --pool-size 4 --validation 0",
    "convnet": f"train {IMAGES} --filters 2 --filter-sizes 3 --hidden 4 --epochs 6 --flip",
    "sound": "train data/sounds --window 3 --bands 4 --hidden 4 --epochs 6",
    "forecast": "train data/series.csv --target level --lags 4 --hidden 4 --epochs 6",
    "forecaster": f"train data/panel.csv {FORECASTER} --epochs 4",
    "sweep": f"sweep {TABLE} --model mlp --epochs 4 --vary hidden=2/3/4",
}
JOB = {"target": "answer", "model": "mlp", "hidden": 4, "epochs": 6, "seed": 1}


def run(command):
    app(command.split(), standalone_mode=False)


def record(path, content):
    Path(path).write_text(json.dumps(content) + "\n")


def write_tables(random):
    size = random.normal(size=ROWS).round(2)
    words = np.array(["big", "small"])[(size < 0).astype(int)]
    table = pd.DataFrame(
        {
            "size": size,
            "weight": np.where(random.random(ROWS) < 0.2, np.nan, random.normal(9, 2, ROWS)),
            "open": random.integers(0, 2, ROWS),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, ROWS), "D"),
            "colour": random.choice(["red", "green", "bleu pâle"], ROWS),
            "town": random.choice(list("abcdefghij"), ROWS),
            "note": [f"a {word} one, w{number}" for number, word in enumerate(words)],
        }
    ).round({"weight": 1})
    table.assign(answer=np.digitize(size, (-0.5, 0.5))).to_csv("classes.csv", index=False)
    table.assign(answer=(100 + 9 * size).round(1)).to_csv("quantities.csv", index=False)
    walks = table[["size", "colour"]].assign(walk=np.arange(ROWS) // 10, answer=words)
    walks.to_csv("walks.csv", index=False)
    level = (np.arange(ROWS) + 5 * np.sin(np.arange(ROWS)) + size).round(1)
    series = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=ROWS), "level": level})
    series.to_csv("series.csv", index=False)
    panel = shops_of(6, 63)[0].round(2)
    panel.assign(y=panel["y"].mask(panel["ds"] > "2024-02-25")).to_csv("panel.csv", index=False)
    days, sold = pd.bdate_range("2020-01-01", periods=ROWS), 10 + level.clip(0)
    sizes = {"kiosk": 1, "store": 1.5, "mall": 300}
    shops = [
        pd.DataFrame({"day": days, "shop": name, "answer": it * sold}) for name, it in sizes.items()
    ]
    sales = pd.concat(shops).round({"answer": 1})
    sales.to_csv("shops.csv", index=False)
    sales.rename(columns={"answer": "sold"}).to_csv("shop-series.csv", index=False)


def write_arrays(random):
    X = random.normal(size=(40, 4)).astype(np.float32)
    signs = np.where(X[:, 0] > 0, "up", "down")
    np.savez("classes.npz", X=X, y=signs)
    np.savez("numbered.npz", X=X, y=X[:, :3].argmax(axis=1))
    np.savez("quantities.npz", X=X, y=X[:, :2] * X[:, 2:])
    np.savez("flags.npz", X=X, y=X[:, :3] > 0)
    np.savez("frames.npz", X=X.reshape(4, 10, 4), y=np.array([0, 1, 0, 1]))
    scattered = random.random((40, 30), np.float32) * (random.random((40, 30)) < 0.08)
    np.savez_compressed("sparse.npz", X=scattered, y=signs)
    images, labels = random.integers(0, 256, (24, 8, 8, 2), np.uint8), np.arange(24) % 3
    np.savez("images.npz", X=images, y=labels)
    np.save("images.npy", images[..., :1])
    np.save("image-labels.npy", labels)
    long = np.random.default_rng(1).random((600, 2), np.float32)
    np.savez("long.npz", X=long[:, :1], y=long.prod(axis=1))
    tokens = (X * 9).astype(np.int64) % 5
    np.savez("tokens.npz", X=tokens, y=X.reshape(40, 2, 2))


def write_sounds(random):
    for take in range(4):
        tone = 0.3 * np.sin(np.arange(900) * (0.3 + take % 2)) + random.normal(0, 0.01, 900)
        write_wav(f"sounds/{take % 2}_tone_{take}.wav", tone, 8000)


def fitted():
    """The name of each model, its data, and itself."""
    weighted = MLPClassifier(class_weight={"up": 2}, early_stopping=True, dropout=0.1, **SMALL)
    few = {"max_units": 2, "pool_size": 4, "early_stopping": False, **SEED}
    brief, own_loss = {"max_iter": 2, **SEED}, {"loss": lambda p, t: bm.log1p((p - t) ** 2)}
    spread = {"parallel": "ensemble", "n_members": 2, "cluster": "local:1"}
    for name, data, model in [
        ("mlp-classifier", "classes.npz", weighted),
        ("mlp-regressor", "quantities.npz", MLPRegressor(solver="sgd", **SMALL)),
        ("quickprop", "numbered.npz", MLPClassifier(solver="quickprop", **SMALL)),
        ("multilabel", "flags.npz", MLPClassifier(solver="rprop", **SMALL)),
        ("sparse", "sparse.npz", TabularClassifier(n_members=1, **SMALL)),
        ("tabular-classifier", "classes.csv", TabularClassifier(n_members=2, **SMALL)),
        ("tabular-regressor", "quantities.csv", TabularRegressor(n_members=2, **SMALL)),
        ("threshold", "classes.npz", TabularClassifier(costs={"up": 3}, n_members=2, **SMALL)),
        ("intervals", "long.npz", TabularRegressor(loss="absolute_error", n_members=2, **SMALL)),
        ("cascade-classifier", "classes.csv", CascadeClassifier(drop=["size", "town"], **few)),
        (
            "cascade-regressor",
            "quantities.npz",
            CascadeRegressor(activation="sin", siblings=True, **few),
        ),
        ("convnet", "images.npz", ConvNetClassifier(EVERY_STAGE, max_iter=2, **SEED)),
        ("resnet8", "images.npz", ConvNetClassifier("resnet8", filters=(2, 2), **brief)),
        ("conv1d", "frames.npz", ConvNetClassifier("conv1d", filters=(2, 2), **brief)),
        ("net-of-images", "images.npz", NetClassifier(OF_IMAGES, loss="focal", **brief)),
        ("net-of-sequences", "frames.npz", NetClassifier(OF_SEQUENCES, max_grad_norm=1, **brief)),
        ("net-of-tokens", "tokens.npz", NetRegressor(OF_TOKENS, **own_loss, **brief)),
        ("formulas", "quantities.npz", MLPRegressor(activation=bm.sin, **own_loss, **SMALL)),
        ("ensemble", "classes.npz", MLPClassifier(**spread, **SMALL)),
    ]:
        yield name, data, model.fit(*examples(Path("data", data)))


def arranged():
    X, y = examples(Path("data/frames.npz"))
    windows = brisknet.Windows(X, 3, normalise="utterance", pad=True)
    yield "windows-of-features", "frames.npz", MLPClassifier(**SMALL).fit(windows, y)
    lags = Lags(examples(Path("data/series.csv"))[0], lags=4, horizon=2)
    yield "forecast", "series.csv", MLPRegressor(**SMALL).fit(lags)


def pruned():
    for name, data, model, domain in [
        ("pruned-dense", "classes.npz", MLPClassifier(**SMALL), "spatial"),
        ("pruned-spatial", "images.npz", ConvNetClassifier(ONE_CONVOLUTION, **SEED), "spatial"),
        ("pruned-winograd", "images.npz", ConvNetClassifier(ONE_CONVOLUTION, **SEED), "winograd"),
    ]:
        X, y = examples(Path("data", data))
        model.set_params(max_iter=2).fit(X, y)
        options = {"densities": 0.4, "domain": domain, "max_iter": 2, "X_val": X, "y_val": y}
        yield name, data, brisknet.prune(model, X, y, **options).model


def imported(random):
    X, y = examples(Path("data/quantities.npz"))
    for name, outputs in (("fann", "tanh"), ("fann-clipped", "identity")):
        model = MLPRegressor(activation="tanh", output_activation=outputs, **SMALL)
        model.fit(X, y).export(f"data/{name}.net")
        yield name, "quantities.npz", brisknet.load(f"data/{name}.net")
    sizes = [("weigvec", 12 * 3), ("weigvec", 3 * 2), ("biasvec", 3), ("biasvec", 2)]
    write_vectors("data/quicknet.weights", [(word, random.normal(size=n)) for word, n in sizes])
    write_vectors("data/quicknet.norms", [("vec", random.random(4)) for _ in range(2)])
    model = brisknet.load("data/quicknet.weights", norms="data/quicknet.norms")
    yield "quicknet", "frames.npz", model


def write_vectors(path, vectors):
    lines = ([f"{word} {len(values)}", *map(str, values.round(3))] for word, values in vectors)
    Path(path).write_text("".join(f"{line}\n" for each in lines for line in each))


def write_models(random):
    Path("models").mkdir()
    for name, data, model in (*fitted(), *arranged(), *pruned(), *imported(random)):
        model.save(f"models/{name}.model")
        record_model(name, data)
    for name, (data, options) in MODEL_COMMANDS.items():
        run(f"train data/{data} {options} --epochs 4 --seed 0 -o models/{name}.model")
        record_model(name, data)


def record_model(name, data):
    model, (X, _) = brisknet.load(f"models/{name}.model"), examples(Path("data", data))
    record(f"models/{name}.json", {"data": data, **behaviour(model, X)})


def write_checkpoint(name, command):
    """With the work and the losses of an unbroken run."""
    output = Path(f"checkpoints/{name}.{'csv' if name == 'sweep' else 'model'}")
    command += f" --seed 0 -o {output}"
    with counting_work() as work:
        run(command)
    losses = [] if name == "sweep" else brisknet.load(output).history_["loss"]
    output.unlink()
    with counting_work(interrupted_after=len(work) * 3 // 4):
        run(command)
    if name in ("cascade", "rprop"):  # Rprop goes by signs, so rounding can change its course
        del losses[len(losses) // 2 :]
    facts = {"command": command, "output": str(output), "work": len(work), "losses": losses}
    record(f"checkpoints/{name}.json", facts)


def write_server(scratch):
    folder = scratch / "server"
    with serving(folder, "--workers", 1) as server:
        job = server.client.train("data/classes.csv", **JOB | {"seed": 0})
        job.wait()
        kept = server.client.network("kept", 4, 3, hidden_layer_sizes=4, **SEED)
        twin = brisknet.Network(4, 3, hidden_layer_sizes=4, **SEED)
        facts = {
            "result": job.result,
            "events": list(job.events()),
            "model": behaviour(job.model(), examples(Path("data/classes.csv"))[0]),
            "network": {"before": loss_after(3, kept), "after": loss_after(6, twin)},
        }
    with serving(folder, "--workers", 0) as server:
        server.client.train("data/classes.csv", **JOB)
    record("server.json", facts | {"losses": interrupt_second_job(folder, scratch)})
    for part in ("files", "jobs", "networks"):
        shutil.copytree(folder / part, Path("server", part))
    with closing(sqlite3.connect(folder / "brisknet.sqlite")) as database:
        database.execute("UPDATE jobs SET state = 'running', started = created WHERE id = 2")
        database.execute("UPDATE jobs SET worker = 'local-1' WHERE id = 2")
        database.commit()
        database.execute("VACUUM INTO 'server/brisknet.sqlite'")


def loss_after(epochs, network):
    network.set_data(*examples(Path("data/numbered.npz")))
    network.set_ranges(training=(0, 30), test=(30, 40))
    network.train(epochs)
    return network.test()["loss"]


def interrupt_second_job(folder, scratch):
    """A real one is over too soon to be caught. Gives the losses of an unbroken run."""
    options = " ".join(f"--{name} {value}" for name, value in JOB.items())
    run(f"train data/classes.csv {options} -o {scratch / 'whole.model'}")
    (folder / "jobs/2").mkdir(exist_ok=True)
    with counting_work(interrupted_after=4):
        run(f"train data/classes.csv {options} -o {folder / 'jobs/2/trained.model'}")
    return brisknet.load(scratch / "whole.model").history_["loss"]


def write_all(scratch):
    random = np.random.default_rng(0)
    for folder in ("data", "checkpoints"):
        Path(folder).mkdir()
    with chdir("data"):
        write_tables(random)
        write_arrays(random)
        write_sounds(random)
    write_models(random)
    for name, command in INTERRUPTED.items():
        write_checkpoint(name, command)
    Path("classes-sweep.png").unlink(missing_ok=True)
    write_server(scratch)


def main(version):
    if (folder := Path(__file__).resolve().with_name(str(int(version)))).exists():
        sys.exit(f"{folder} exists, and what was stored must stay as it is. Name a new version.")
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        with chdir(draft):
            write_all(Path(scratch))
        shutil.copytree(draft, folder, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main(*sys.argv[1:])
