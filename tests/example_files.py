"""Tiny made-up data, under the names that the examples in the docs use."""

import gzip
import struct
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image
from sequence_files import write_bytes, write_pfile, write_wav
from series_tables import last_steps, shops
from sklearn.datasets import load_iris

from brisknet import ConvNetClassifier, MLPClassifier

ROWS, SIDE, MNIST_SIDE = 40, 12, 28
FEATURES = 3


def write_all(folder):
    random = np.random.default_rng(0)
    for write in (_tables, _fann_files, _images, _sound, _quicknet_files):
        write(folder, random)


def variables():
    """What Python examples take as given."""
    X, y = load_iris(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    images, labels = _stripes(np.random.default_rng(0), 8)
    return {
        **dict.fromkeys(("X", "X_test", "X_later", "a"), X),
        **dict.fromkeys(("y", "y_test", "y_later"), y),
        "model": MLPClassifier(8, max_iter=50, learning_rate_init=0.03, random_state=0).fit(X, y),
        "images": images,
        "labels": labels,
        "b": X.T,
        "signal": X[:, 0],
        "taps": X[0],
        "x": images[..., None],
        "w": np.ones((3, 3, 1, 4)),
    }


def _tables(folder, random):
    classes = np.arange(ROWS) // 10 % 2
    numbers = (random.normal(size=(ROWS, 2)) + 4 * classes[:, None]).astype(np.float32)
    table, labels = pd.DataFrame(numbers, columns=["age", "weight"]), np.array(["a", "b"])[classes]
    for name, targets in {
        "people": "income",
        "patients": "diagnosis",
        "unseen": "income diagnosis",
        "data": "y",
        "letter": "letter",
        "letters": "letter",
    }.items():
        whole = table.assign(**dict.fromkeys(targets.split(), labels))
        whole.to_csv(folder / f"{name}.csv", index=False)
    census = table.assign(workclass=["Private", "State-gov"] * (ROWS // 2), income=labels)
    for part in "train", "test":
        census.to_csv(folder / f"adult_{part}.csv", index=False)
    survey = table.assign(region=np.arange(ROWS) % 3, households=1 + np.arange(ROWS) % 4)
    survey.assign(vote=np.where(classes, "yes", "no")).to_csv(folder / "survey.csv", index=False)
    ages = random.uniform(20, 80, 4 * ROWS).round()
    people = pd.DataFrame({"age": ages, "bmi": random.normal(28, 4, len(ages))})
    people.assign(stroke=(ages > 70) * 1).to_csv(folder / "stroke.csv", index=False)
    policies = table.assign(policy=np.arange(ROWS), paid=numbers[:, 0].clip(0), years=1)
    policies.to_csv(folder / "claims.csv", index=False)
    prices = table.rename(columns={"age": "preis"}).to_csv(index=False, sep=";", decimal=",")
    (folder / "preise.csv").write_text(f"Preisliste\n{prices}", newline="")
    walks = table.assign(activity=labels, walk=np.arange(ROWS) // 10)
    walks.loc[walks.index.repeat(3)].to_csv(folder / "sensors.csv", index=False)
    pd.DataFrame({"sales": np.sin(np.arange(200))}).to_csv(folder / "sales.csv", index=False)
    stores = shops(2, 63)[0][["unique_id", "ds", "y", "promotion"]]
    past, following = (
        it.set_axis(["store", "day", "sales", "promotion"], axis=1) for it in last_steps(stores, 7)
    )
    past.to_csv(folder / "stores.csv", index=False)
    following.to_csv(folder / "following.csv", index=False)
    following.drop(columns="sales").to_csv(folder / "planned.csv", index=False)
    np.save(folder / "measurements.npy", numbers)
    np.save(folder / "classes.npy", classes)


def _fann_files(folder, random):
    for name in ("gene.train", "gene.test"):
        outputs = np.eye(3)[np.arange(ROWS) % 3]
        samples = np.hstack([outputs + random.normal(0, 0.1, outputs.shape), outputs])
        np.savetxt(folder / name, samples, "%g", header=f"{ROWS} 3 3", comments="")


def _stripes(random, count):
    labels = np.arange(count, dtype=np.uint8) % 2
    images = random.integers(0, 100, (count, SIDE, SIDE), np.uint8)
    images[labels == 1, ::2] += 150
    return images, labels


def _write_idx(path, array):
    header = struct.pack(f">i{array.ndim}i", 0x800 + array.ndim, *array.shape)
    write_bytes(path, gzip.compress(header + array.tobytes()))


def _images(folder, random):
    images, labels = _stripes(random, 20)
    margin = (MNIST_SIDE - SIDE) // 2
    digits = np.pad(images, [(0, 0), (margin, margin), (margin, margin)])
    for part, part_in_mnist in {"train": "train", "test": "t10k"}.items():
        _write_idx(folder / f"{part}-images.gz", images)
        _write_idx(folder / f"{part}-labels.gz", labels)
        _write_idx(folder / f"{part_in_mnist}-images-idx3-ubyte.gz", digits)
        _write_idx(folder / f"{part_in_mnist}-labels-idx1-ubyte.gz", labels)
    ConvNetClassifier(max_iter=5, random_state=0).fit(images, labels).save(folder / "fashion.model")
    for name, count in {"pets": 20, "photos/train": 2, "photos/test": 2}.items():
        for number, (image, label) in enumerate(zip(images[:count], labels)):
            path = write_bytes(folder / name / ("cat", "dog")[label] / f"{number}.png", b"")
            Image.fromarray(image).save(path)


def _sound(folder, random):
    takes = [*product((3, 7), ("ann", "theo"), (3, 13, 14))]
    for word, speaker, take in takes:
        samples = np.sin(word / 4 * np.arange(1200)) / 2 + random.normal(0, 0.02, 1200)
        write_wav(folder / "recordings" / f"{word}_{speaker}_{take}.wav", samples, 8000)
    rows = [(f"{word}_{speaker}_{take}.wav", word, speaker) for word, speaker, take in takes]
    pd.DataFrame(rows, columns=["file", "word", "speaker"]).to_csv(
        folder / "takes.csv", index=False
    )


def _quicknet_files(folder, random):
    phones = [np.arange(20) // 10] * 10
    frames = [each[:, None] + random.normal(0, 0.3, (20, FEATURES)) for each in phones]
    write_pfile(folder / "features.pfile", frames)
    write_pfile(folder / "unseen.pfile", frames[:2])
    write_pfile(folder / "phones.pfile", None, phones)
    for name, vectors in {
        "features.norms": [("vec", FEATURES)] * 2,
        "phones.weights": [
            ("weigvec", 36 * FEATURES),
            ("weigvec", 8),
            ("biasvec", 4),
            ("biasvec", 2),
        ],
    }.items():
        text = "".join(f"{word} {size}\n" + "0.5\n" * size for word, size in vectors)
        (folder / name).write_text(text)
