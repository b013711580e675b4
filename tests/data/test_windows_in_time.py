"""Windows keep to their frames' time: its gaps, its order and its period."""

import numpy as np
import pandas as pd
import pytest

import brisknet
from brisknet import BrisknetError, MLPClassifier, Windows
from brisknet.data.sequences.htk import htk_bytes
from brisknet.estimators.windows import Use, framed

pytestmark = pytest.mark.filterwarnings("ignore:Maximum iterations")


@pytest.mark.parametrize("pad", [False, True])
def test_no_window_reaches_across_a_long_gap(pad):
    sessions = np.repeat([0, 1, 2, 3], [30, 1, 25, 24])
    log = pd.DataFrame({"timestamp": np.arange(80) + 1000 * sessions, "x": sessions % 2})
    log["y"] = np.sin(np.arange(80))
    cut = framed(Windows([log, log], 6, label_offset=2, pad=pad), None, Use(False, False))
    own = list(range(80) if pad else range(2, 77)) * 2
    assert cut.frames_of(cut.samples).tolist() == own
    assert cut.counts.tolist() == [len(own) // 2] * 2
    windows = cut.rows.raw[cut.samples].reshape(-1, 6, 2)
    assert not np.ptp(windows[:, :, 0], axis=1).any()
    assert np.corrcoef(windows[:, 2, 1], log.y[own])[0, 1] == pytest.approx(1)


def test_labels_that_are_given_apart_follow_their_rows():
    level = np.tile(np.repeat([0, 1], 20), 3)
    people = [
        pd.DataFrame({"t": np.arange(120), "who": who, "x": own, "state": own})
        for who, own in (("ann", level), ("bob", 1 - level))
    ]
    log = pd.concat(people).sort_values("t")
    options = {"window": 3, "group": "who", "hold_out": 0, "hidden": 8, "seed": 0}
    model = brisknet.train(log, "state", **options)
    assert model.score(log.drop(columns="state"), log.state) == 1


def test_features_of_another_period_are_refused(tmp_path):
    frames = np.random.default_rng(0).normal(size=(20, 3))
    for name, period in ("a", 0.01), ("b", 0.01), ("slow", 0.02):
        (tmp_path / f"{name}.htk").write_bytes(htk_bytes(frames, period))
    model = MLPClassifier(4, max_iter=1, random_state=0)
    model.fit(Windows([tmp_path / "a.htk", tmp_path / "b.htk"]), ["a", "b"])
    model.save(tmp_path / "a.model")
    model = brisknet.load(tmp_path / "a.model")
    assert model.predict(tmp_path / "a.htk") == model.predict([frames])
    with pytest.raises(BrisknetError, match=r"every 0\.02 s, and the model .* every 0\.01 s"):
        model.predict(tmp_path / "slow.htk")
