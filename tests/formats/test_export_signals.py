"""A header's front end and its streams, against `predict` on the same sound or frames."""

import wave

import numpy as np
import pandas as pd
import pytest
from c_programs import HAS_GCC, Program, clips_as_bytes
from test_export_predictions import untrained

import brisknet
from brisknet import MLPClassifier, MLPRegressor, Windows
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Windowed
from brisknet.data.sequences.framing import Framing, LogMel
from brisknet.formats import exporting
from brisknet.formats.c import sound
from brisknet.model.model import History, TrainingState
from brisknet.model.network import perceptron
from brisknet.training.job import Trained

pytestmark = pytest.mark.skipif(not HAS_GCC, reason="needs gcc")

RANDOM = np.random.default_rng(0)
STREAMED = """
    static net_stream stream;
    int16_t *const samples = (int16_t *)OUTSIDE;
    float results[NET_OUTPUTS + 2];
    int32_t count;
    while (board_read(&count, 4)) {
        board_read(samples, 2 * count);
        net_start(&stream);
        for (int at = 0, step = 1; at < count; at += step, step = step * 7 % 501)
            net_push_pcm(&stream, samples + at, count - at < step ? count - at : step);
        results[0] = (float)net_finish(&stream);
        results[1] = (float)net_classify_pcm(samples, count);
        net_results(&stream, results + 2);
        board_write(results, sizeof results);
    }
"""


def tone(pitch, count, level=8000):
    wave = np.sin(pitch * np.arange(count)) + RANDOM.normal(0, 0.05, count)
    return (level * wave).round().astype(np.int16)


def saved(folder, clips, rate=8000):
    paths = [folder / f"{number}.wav" for number in range(len(clips))]
    for path, clip in zip(paths, clips):
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(clip.tobytes())
    return paths


@pytest.mark.parametrize(("rate", "bands"), [(1000, 3), (8000, 17), (44100, 64)])
def test_integer_frames_are_those_of_training(rate, bands, tmp_path):
    mel = LogMel(rate, bands)
    count = mel.frame_samples
    windows = Windowed(Framing(1, 0), np.zeros(bands), np.ones(bands), sound=mel)
    exporting.write(tmp_path / "net.h", untrained(windows))
    extremes = np.resize(np.array([32767, -32768], np.int16), count)
    clips = [tone(1, count, level) for level in (3, 300, 25000)]
    clips += [0 * extremes, RANDOM.permutation(extremes), extremes, np.sort(extremes)]
    clips.append(np.where(np.arange(count) == count // 2, -32768, 0))
    body = f"""
        int16_t samples[{count + 1}] = {{0}};
        int32_t frame[{bands}];
        (void)OUTSIDE;
        while (board_read(samples + 1, {2 * count})) {{
            net_frame1(samples, net_memory.spectrum, frame);
            board_write(frame, sizeof frame);
        }}
    """
    frames = Program(tmp_path, body, "sanitised")(np.array(clips, np.int16).tobytes(), np.int32)
    for actual, clip in zip(frames.reshape(-1, bands) * sound.UNIT, clips, strict=True):
        (expected,) = mel.frames(clip / 32768)
        audible = expected > expected.max() - 12
        np.testing.assert_allclose(actual[audible], expected[audible], atol=2e-3)
        np.testing.assert_allclose(actual, expected, atol=0.2)


@pytest.mark.parametrize(
    ("classes", "framing"),
    [(3, Framing(6, 2, hop=4)), (2, Framing(5, 1, pad=True)), (3, Framing(1, 0))],
    ids=["hops", "padded", "single frames"],
)
def test_sound_of_any_length_in_any_pieces(classes, framing, tmp_path):
    windows = Windowed(framing, np.full(5, -3.0), np.full(5, 4.0), "sequence", LogMel(8000, 5))
    width = 1 if classes == 2 else classes
    topology = perceptron(
        [windows.width, 8, width], "tanh", "logistic" if width == 1 else "softmax"
    )
    model = untrained(windows, topology, decoding=Classes(np.arange(classes), width))
    exporting.write(tmp_path / "net.h", model)
    counts = [3000, 1, 199, 200, 279, 280, 600, 680, 920, 1000, 80_000]
    clips = [tone(RANDOM.uniform(0.1, 3), count) for count in counts]
    expected = predicted(model, saved(tmp_path, clips))
    actual = Program(tmp_path, STREAMED, "sanitised")(clips_as_bytes([*clips, []]))
    *actual, of_nothing = actual.reshape(-1, classes + 2)
    assert np.ptp(expected, axis=0).min() > 0.01
    np.testing.assert_allclose(np.array(actual)[:, 2:], expected, atol=1e-4)
    assert np.array(actual)[:, :2].T.tolist() == [expected.argmax(axis=1).tolist()] * 2
    assert of_nothing[:2].tolist() == [-1, -1]


def predicted(model, sequences):
    estimator = MLPClassifier()
    estimator._take(Trained(model, TrainingState(0), History()))
    return estimator.predict_proba(sequences)


def test_a_model_that_standardises_each_recording_takes_whole_ones(tmp_path):
    clips = [tone(0.3 + number % 2, 400 + 400 * number) for number in range(8)]
    paths = saved(tmp_path, clips)
    model = MLPClassifier((8,), max_iter=5, random_state=0)
    model.fit(Windows(paths, 3, normalise="utterance"), np.arange(8) % 3).export(tmp_path / "net.h")
    assert "net_push_pcm(" not in (tmp_path / "net.h").read_text()
    body = """
        int32_t count;
        while (board_read(&count, 4)) {
            board_read(OUTSIDE, 2 * count);
            net_classify_pcm((int16_t *)OUTSIDE, count);
            board_write(net_memory.stream.outputs, 12);
        }
    """
    actual = Program(tmp_path, body, "sanitised")(clips_as_bytes(clips)).reshape(8, 3)
    np.testing.assert_allclose(actual, model.predict_proba(paths), atol=2e-4)


def test_a_stream_of_sensor_frames_gives_each_window_and_refuses_a_gap(tmp_path):
    frames = RANDOM.normal([5, -20], [1, 30], (30, 2)).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=6, max_iter=3, random_state=0).fit(
        Windows([frames], 4), [frames[:, 0]]
    )
    model.export(tmp_path / "net.h")
    body = """
        static net_stream stream;
        float frame[NET_FRAME_NUMBERS], answer[2] = {0, 0};
        (void)OUTSIDE;
        net_start(&stream);
        while (board_read(frame, sizeof frame)) {
            answer[0] = (float)net_push_frame(&stream, frame);
            net_results(&stream, answer + 1);
            board_write(answer, sizeof answer);
        }
    """
    answers = Program(tmp_path, body, "sanitised")(np.insert(frames, 9, np.nan, 0)).reshape(-1, 2)
    assert answers[:, 0].tolist() == [-2] * 3 + [0] * 6 + [-1] + [0] * 21
    np.testing.assert_allclose(
        answers[answers[:, 0] == 0, 1], model.predict([frames])[0], 1e-4, 1e-5
    )


def test_the_frames_of_a_table_have_their_categories(tmp_path):
    table = pd.DataFrame(
        {"speed": RANDOM.normal(3, 2, 90), "gait": RANDOM.choice(["run", "walk"], 90)}
    )
    table["state"] = np.where(table["speed"].rolling(3, 1, center=True).mean() > 3, "up", "down")
    model = brisknet.train(
        table, target="state", model="mlp", window=3, epochs=60, hidden="8", seed=0
    )
    model.export(tmp_path / "net.h")
    body = """
        static net_stream stream;
        float frame[2];
        (void)OUTSIDE;
        net_start(&stream);
        while (board_read(frame, sizeof frame)) {
            const char *const gait = frame[1] ? "RUN" : "walk";
            const int32_t winner = net_push_frame(&stream, frame, &gait);
            board_write(&winner, 4);
        }
    """
    winners = Program(tmp_path, body)(np.c_[table["speed"], table["gait"] == "run"], np.int32)
    (expected,) = model.predict(table[["speed", "gait"]])
    assert model.classes_[winners[2:]].tolist() == expected.tolist() and len({*expected}) == 2
