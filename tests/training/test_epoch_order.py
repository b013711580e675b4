"""Rows in a mapped file are shuffled in blocks, and the next block is read meanwhile."""

import threading

import numpy as np
import pytest

from brisknet import BrisknetError, MLPClassifier, TabularClassifier
from brisknet.data.dataset import Dataset
from brisknet.data.features import MappedRows
from brisknet.training.descent import Shuffle, epoch_order
from brisknet.training.holdout import hold_out

ROWS = 40_003


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Sorted by class."""
    monkeypatch.setenv("BRISKNET_HOLD_MB", "1")
    labels = (np.arange(ROWS) * 4 // ROWS).astype(np.int32)
    features = np.random.default_rng(0).standard_normal((ROWS, 16), np.float32)
    features[np.arange(ROWS), labels] += 5
    np.save(tmp_path / "X.npy", features)
    return Dataset.whole(np.load(tmp_path / "X.npy", mmap_mode="r"), labels)


def epoch(data, shuffle):
    return list(epoch_order(data, shuffle, batch=32, stride=640))


def test_every_sample_comes_once_in_whole_batches(data):
    assert data.mapped
    parts = epoch(data, Shuffle(1, 0))
    assert np.sort(np.concatenate(parts)).tolist() == list(range(ROWS))
    assert [len(each) % 32 for each in parts] == [0] * (len(parts) - 1) + [ROWS % 32]
    assert np.concatenate(epoch(data, None)).tolist() == list(range(ROWS))


def test_the_order_is_the_seeds_and_the_epochs(data):
    orders = [
        np.concatenate(epoch(data, Shuffle(*each))) for each in [(1, 0), (1, 0), (1, 1), (2, 0)]
    ]
    assert (orders[0] == orders[1]).all()
    assert max((orders[0] == each).mean() for each in orders[2:]) < 0.01


def test_a_block_is_a_small_part_of_the_file_but_from_all_over_it(data):
    order = np.concatenate(epoch(data, Shuffle(1, 0)))
    chunks = len(np.unique(order[:3000] // data.mapped.chunk_rows))
    assert chunks * data.mapped.chunk_rows < ROWS / 10
    for part in np.array_split(order, 20):
        assert np.bincount(data.targets[part]).min() > 0.17 * len(part)


def test_the_next_block_is_read_by_another_thread_before_it_is_asked_for(data, monkeypatch):
    readers, fetched = [], threading.Semaphore(0)

    def fetch(self, runs):
        readers.append(threading.current_thread())
        fetched.release()

    monkeypatch.setattr(MappedRows, "fetch", fetch)
    next(parts := epoch_order(data, Shuffle(1, 0), 32, 640))
    assert fetched.acquire(timeout=30) and fetched.acquire(timeout=30)
    parts.close()
    assert len(readers) == 2 and threading.current_thread() not in readers


def test_validation_has_every_class_in_proportion(data):
    training, held = hold_out(data, 0.1, 0, stratify=True)
    assert np.sort(np.r_[training.samples, held.samples]).tolist() == list(range(ROWS))
    np.testing.assert_allclose(np.bincount(data.targets[held.samples]), ROWS / 40, 0.15)


@pytest.mark.sampled(every=5)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [MLPClassifier, TabularClassifier])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "C"), ("f4", "F"), ("i2", "C")])
def test_an_estimator_leaves_a_mapped_array_on_disk(
    data, kind, dtype, order, tmp_path, monkeypatch
):
    np.save(tmp_path / "own.npy", data.features.astype(dtype, order))
    X, blocks = np.load(tmp_path / "own.npy", mmap_mode="r"), []
    monkeypatch.setattr(MappedRows, "fetch", lambda self, runs: blocks.append(runs))
    model = kind(max_iter=1, batch_size=32, hidden_layer_sizes=(16,), random_state=0)
    for fit in model.fit, model.partial_fit:
        blocks.clear()
        fit(X, data.targets)
        assert len(blocks) >= 10
    assert model.score(X, data.targets) > 0.99
    np.testing.assert_allclose(
        model.predict_proba(X)[-50:], model.predict_proba(np.array(X[-50:])), atol=1e-5
    )


def test_a_bad_value_in_a_mapped_array_is_placed(data, tmp_path):
    spoilt = data.features.astype(float)
    spoilt[31_000, 7] = np.nan
    np.save(tmp_path / "spoilt.npy", spoilt)
    with pytest.raises(BrisknetError, match="row 31000, column 7"):
        MLPClassifier().fit(np.load(tmp_path / "spoilt.npy", mmap_mode="r"), data.targets)
