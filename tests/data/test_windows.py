"""Windows of frames, from Python."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sequence_files import write_htk, write_pfile, write_wav
from sklearn.base import clone

import brisknet
from brisknet import (
    BrisknetError,
    BrisknetWarning,
    CascadeClassifier,
    MLPClassifier,
    MLPRegressor,
    TabularClassifier,
    Windows,
)
from brisknet.estimators.inputs import FitArguments
from brisknet.training.holdout import hold_out

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
SEQUENCES = [RANDOM.normal(10, 4, (length, 3)) for length in RANDOM.integers(20, 60, 40)]
RISES = [(np.roll(each[:, 0], -1) > np.roll(each[:, 0], 1)).astype(int) for each in SEQUENCES]
"""A label that no single frame gives away."""
PITCHES = np.array(["low", "high"] * 20)
TONES = [
    np.sin(np.arange(len(each)) * (0.3 if pitch == "low" else 1.4) + each[0, 0])
    for each, pitch in zip(SEQUENCES, PITCHES)
]


def quick(kind=MLPClassifier, **settings):
    usual = {"max_iter": 30, "learning_rate_init": 0.01, "batch_size": 32, "random_state": 0}
    return kind(hidden_layer_sizes=(16,), **usual | settings)


def spelt_out(sequences, length, normalise="file", pad=(0, 0)):
    rows, everything = [], np.concatenate(sequences)
    for frames in sequences:
        if normalise != "none":
            sample = everything if normalise == "file" else frames
            frames = (frames - sample.mean(axis=0)) / sample.std(axis=0)
        frames = np.pad(frames, (pad, (0, 0)), "edge")
        rows += [frames[at : at + length].ravel() for at in range(len(frames) - length + 1)]
    return np.array(rows)


@pytest.mark.parametrize("normalise", ["file", "utterance", "none"])
@pytest.mark.parametrize(("offset", "pad"), [(None, False), (0, False), (4, False), (1, True)])
def test_it_learns_what_a_matrix_of_the_windows_would_teach(normalise, offset, pad):
    place = 2 if offset is None else offset
    matrix = spelt_out(SEQUENCES, 5, normalise, (place, 4 - place) if pad else (0, 0))
    labels = np.concatenate(
        [each if pad else each[place : len(each) - 4 + place] for each in RISES]
    )
    settings = {"max_iter": 2, "solver": "sgd", "learning_rate_init": 0.001}
    windows = Windows(SEQUENCES, 5, label_offset=offset, normalise=normalise, pad=pad)
    ours, plain = quick(**settings).fit(windows, RISES), quick(**settings).fit(matrix, labels)
    np.testing.assert_allclose(ours.loss_curve_, plain.loss_curve_, 1e-4)
    posteriors = ours.predict_proba(SEQUENCES)
    assert list(map(len, posteriors)) == [len(each) - 4 * (not pad) for each in SEQUENCES]
    np.testing.assert_allclose(np.concatenate(posteriors), plain.predict_proba(matrix), atol=1e-4)
    assert ours.score(SEQUENCES, RISES) == pytest.approx(plain.score(matrix, labels), abs=0.002)


@pytest.mark.parametrize(
    "model",
    [
        quick(),
        quick(solver="lbfgs"),
        quick(solver="rprop"),
        CascadeClassifier(max_units=3, random_state=0),
        TabularClassifier(random_state=0, max_iter=40),
    ],
    ids=["adam", "lbfgs", "rprop", "cascade", "tabular"],
)
def test_every_model_learns_from_context(model, tmp_path):
    model = clone(model).fit(Windows(SEQUENCES[:30], 3), RISES[:30])
    assert model.score(SEQUENCES[30:], RISES[30:]) > 0.93
    model.save(tmp_path / "a.model")
    for copy in brisknet.load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(*(each.predict(SEQUENCES[0])[0] for each in (copy, model)))


def test_a_sequence_is_decided_by_the_sum_of_its_log_posteriors():
    model = quick().fit(Windows(TONES[:30], 5), PITCHES[:30])
    assert model.predict(TONES[30:]).tolist() == PITCHES[30:].tolist()
    mixed = [np.r_[TONES[0][:cut], TONES[1][: 20 - cut]] for cut in range(21)]
    frames = model.predict_log_proba(Windows(mixed, per="frame"))
    expected = model.classes_[[each.sum(axis=0).argmax() for each in frames]]
    assert model.predict(mixed).tolist() == expected.tolist()
    assert set(expected) == {"low", "high"}
    np.testing.assert_allclose(model.predict_proba(mixed).sum(axis=1), 1, 1e-6)


def test_quantities_for_frames_and_for_sequences():
    sums = [np.convolve(each[:, 1] - 10, np.ones(3) / 7, "same") for each in SEQUENCES]
    assert quick(MLPRegressor).fit(Windows(SEQUENCES, 3), sums).score(SEQUENCES, sums) > 0.98
    rates = np.where(PITCHES == "low", 0.3, 1.4)
    np.testing.assert_allclose(
        quick(MLPRegressor).fit(Windows(TONES, 5), rates).predict(TONES), rates, atol=0.1
    )


def test_a_long_window_takes_no_more_memory_than_a_short_one():
    frames = np.random.default_rng(0).standard_normal((200, 500, 16), np.float32)

    def peak(length):
        tracemalloc.start()
        quick(max_iter=1).fit(Windows(frames, length), np.arange(200) % 2)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(31) < 1.2 * peak(1)


def held_out(windows, y, groups=None):
    data = quick()._arranged_job(FitArguments(windows, y, None, groups), False).data
    return data, *hold_out(data, 0.25, 0, stratify=True)


@pytest.mark.parametrize("y", [RISES, PITCHES], ids=["frames", "sequences"])
def test_validation_takes_whole_sequences(y):
    data, training, held = held_out(Windows(SEQUENCES, 5), y)
    ours, theirs = (set(data.spans.owners(each.samples)) for each in (training, held))
    assert (len(ours), len(theirs), ours & theirs) == (30, 10, set())
    assert len(training) + len(held) == sum(len(each) - 4 for each in SEQUENCES)


def test_validation_takes_whole_groups_of_sequences():
    speakers = np.arange(40) // 10
    data, training, held = held_out(Windows(SEQUENCES, 5), PITCHES, speakers)
    ours, theirs = (set(speakers[data.spans.owners(each.samples)]) for each in (training, held))
    assert (len(ours), len(theirs), ours & theirs) == (3, 1, set())


def test_a_single_sequence_is_validated_on_its_end_and_shares_no_frame():
    _, training, held = held_out(Windows(np.arange(104.0), 5), [np.arange(104) % 2])
    assert held.samples.tolist() == list(range(75, 100))
    assert training.samples.tolist() == list(range(71))


def test_files_bring_their_own_labels(tmp_path):
    path = write_pfile(tmp_path / "a.pfile", SEQUENCES, RISES)
    from_file = quick(max_iter=3).fit(Windows(path, 3))
    given = quick(max_iter=3).fit(Windows([each.astype("f") for each in SEQUENCES], 3), RISES)
    assert from_file.loss_curve_ == given.loss_curve_
    assert from_file.score(path) == given.score(SEQUENCES, RISES)


def test_weights_validation_sets_and_partial_fits():
    lies = RISES[:20] + [1 - each for each in RISES[20:]]
    model = quick().fit(
        Windows(SEQUENCES, 3), lies, np.arange(40) < 20, X_val=SEQUENCES[20:], y_val=RISES[20:]
    )
    assert model.history_["validation_score"][-1] == pytest.approx(
        model.score(SEQUENCES[20:], RISES[20:])
    )
    assert model.history_["validation_score"][-1] > 0.9
    model = quick()
    for _ in range(20):
        model.partial_fit(Windows(SEQUENCES, 3), RISES, classes=[0, 1])
    assert model.score(SEQUENCES, RISES) > 0.93


def test_it_can_be_pruned():
    model = quick().fit(Windows(SEQUENCES, 3), RISES)
    pruned = brisknet.prune(model, SEQUENCES, RISES, densities=0.3).model
    assert (pruned.coefs_[0] == 0).mean() > 0.65
    assert pruned.score(SEQUENCES, RISES) > 0.93


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (Windows([*SEQUENCES[:3], np.ones((0, 3))]), [0, 1, 0, 1], "sequence 3 of X is empty"),
        (Windows([SEQUENCES[0], np.ones((9, 2))]), [0, 1], "2 features in a frame, where 3"),
        (Windows([SEQUENCES[0], np.full((9, 3), np.nan)]), [0, 1], "frame 0, feature 0"),
        (Windows(SEQUENCES), RISES[:-1], "y has 39 entries, and X has 40 sequences"),
        (Windows(SEQUENCES), [*RISES[:-1], RISES[-1][1:]], "sequence 39 of X has"),
        (Windows(SEQUENCES), None, "y must be given"),
        (Windows([]), [], "holds no sequences"),
        (Windows(SEQUENCES, 0), RISES, "the window"),
        (Windows(SEQUENCES, 3, label_offset=3), RISES, "from 0 to 2"),
        (Windows([["a"] * 9] * 2), [0, 1], "must be numbers"),
    ],
)
def test_mistakes(X, y, message):
    with pytest.raises(BrisknetError, match=message):
        quick().fit(X, y)


def test_windows_must_be_as_they_were_in_training():
    with pytest.raises(BrisknetError, match="trained with window=3, not 5"):
        quick(max_iter=1).fit(Windows(SEQUENCES, 3), RISES).predict(Windows(SEQUENCES, 5))
    with pytest.raises(BrisknetError, match="not trained on Windows"):
        quick(max_iter=1).fit(SEQUENCES[0], RISES[0]).predict(Windows(SEQUENCES, 1))


def test_listed_files_must_be_timed_alike(tmp_path):
    files = [write_htk(tmp_path / f"{step}.htk", SEQUENCES[0], step) for step in (0.01, 0.02)]
    with pytest.raises(
        BrisknetError, match=r"0.02.htk has .* 0.02 s, and .*0.01.htk has .* 0.01 s"
    ):
        quick().fit(Windows(files), [0, 1])


def test_target_names_the_column_of_labels(tmp_path):
    path, labels = write_pfile(tmp_path / "a.pfile", SEQUENCES[:2]), tmp_path / "labels.csv"
    labels.write_text("speaker,word\nann,yes\nbob,no\n")
    model = quick().fit(Windows(path, labels=labels, target="word"))
    assert model.predict(path).tolist() == ["yes", "no"]


def test_plain_lists():
    model = quick().fit(Windows(TONES), PITCHES)
    assert model.predict(TONES[1].tolist()).tolist() == ["high"]
    with pytest.raises(BrisknetError, match="frames in sequence 0 of X are not all of one length"):
        model.predict([[[1, 2], [3]]])


def test_a_short_sequence_is_padded_with_its_last_frame():
    short = [SEQUENCES[0][:2], SEQUENCES[1]]
    with pytest.warns(BrisknetWarning, match="padded 1 sequence to the window's 5 frames"):
        model = quick(max_iter=1).fit(Windows(short, 5), [np.array([0, 1]), RISES[1]])
        given = model.predict_proba(short)[0]
    np.testing.assert_array_equal(given, model.predict_proba([short[0][[0, 1, 1, 1, 1]]])[0])


def test_a_folder_is_fitted_on_its_training_part_and_scored_on_its_test_part(tmp_path):
    for at, (tone, pitch) in enumerate(zip(TONES, PITCHES)):
        write_htk(tmp_path / f"set/train/{pitch}/{at}.htk", tone[:, None])
    for name, tone in zip(("ann_1", "ann_2", "bob_1", "bob_2"), [*TONES[:6:2], TONES[1]]):
        write_htk(tmp_path / f"set/test/low/{name}.htk", tone[:, None])
    model = quick().fit(Windows(tmp_path / "set/train", 5))
    assert model.score(tmp_path) == 0.75


def test_listed_sounds_are_brought_to_one_rate(tmp_path):
    def tones(rate):
        times = np.arange(rate // 4) / rate
        noise = np.random.default_rng(rate).normal(0, 0.01, len(times))
        waves = [np.sin(2 * np.pi * pitch * times) / 2 + noise for pitch in (300, 1500)]
        return [write_wav(tmp_path / f"{rate}-{at}.wav", waves[at], rate) for at in (0, 1)]

    with pytest.warns(BrisknetWarning, match="resampled 1 of 1 file to 16,000 Hz"):
        model = quick().fit(Windows(tones(22050) + tones(16000)), [0, 1] * 2)
        assert model.predict(tones(8000) + tones(44100)).tolist() == [0, 1] * 2
