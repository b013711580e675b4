"""Public sets of images, with their customary splits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from brisknet.data.images import read_images

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def idx_set(folder):
    parts = (
        read_images(
            folder / f"{part}-images-idx3-ubyte.gz", folder / f"{part}-labels-idx1-ubyte.gz"
        )
        for part in ("train", "t10k")
    )
    return _split(*parts)


def cifar_subset(folder):
    return _split(*(read_images(folder / name) for name in ("train_10000.bin", "test_2000.bin")))


def _split(training, test):
    classes, y = np.unique(training.labels, return_inverse=True)
    return Split(training.pixels, y, test.pixels, np.searchsorted(classes, test.labels))
