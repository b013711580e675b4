"""Training on windows that are read in place, against the same windows written out as a matrix."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import timing
from brisknet import MLPClassifier, Windows

CASES = [
    # window, features, hidden, outputs, batch
    (9, 17, (200,), 61, 4),
    (9, 17, (200,), 61, 32),
    (9, 17, (200,), 61, 256),
    (9, 39, (1000,), 56, 256),
    (5, 3, (64, 64), 6, 32),
    (128, 1, (20,), 2, 256),
]
SEQUENCES, FRAMES, EPOCHS = 250, 400, 21


def compare(window, features, hidden, outputs, batch):
    """The MCUPS of both, and the median of the epochs' ratios."""
    random = np.random.default_rng(0)
    frames = random.standard_normal((SEQUENCES, FRAMES, features), np.float32)
    labels = (frames @ random.standard_normal((features, outputs))).argmax(axis=2)
    scaled = (frames - frames.mean((0, 1), float)) / frames.std((0, 1), float)
    rows = sliding_window_view(scaled.astype(np.float32), window, axis=1).swapaxes(2, 3)
    matrix = np.ascontiguousarray(rows.reshape(-1, window * features))
    central = labels[:, window // 2 :][:, : rows.shape[1]].ravel()
    inputs = (Windows(frames, window), labels), (matrix, central)
    models = [MLPClassifier(hidden, batch_size=batch, random_state=0) for _ in inputs]
    for _ in range(EPOCHS + 1):
        for model, (X, y) in zip(models, inputs):
            model.partial_fit(X, y, classes=range(outputs))
    np.testing.assert_allclose(*(model.loss_curve_[0] for model in models), rtol=0.02)
    seconds = np.array([model.history_["seconds"][1:] for model in models])
    updates = len(matrix) * sum(each.size for each in models[0].coefs_ + models[0].intercepts_)
    return *(updates / np.median(seconds, axis=1) / 1e6), np.median(seconds[1] / seconds[0])


def main():
    timing.print_header("window", "net", "batch", "windows", "matrix", "ratio")
    for case in CASES:
        window, features, hidden, outputs, batch = case
        *speeds, ratio = compare(*case)
        net = "-".join(map(str, (window * features, *hidden, outputs)))
        cells = (f"{each:,.0f}" for each in speeds)
        timing.print_row(f"{window} x {features}", net, batch, *cells, f"{ratio:.0%}")


if __name__ == "__main__":
    main()
