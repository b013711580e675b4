"""The PHiPAC paper's study of batch sizes, on the frames of spoken digits.

As there: 9 frames of 17 features, 200 hidden units, logistic throughout, squared error, and plain
descent on a batch's summed gradient, on one core. FOLDER is as for `benchmarks.speech`.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks import timing
from brisknet import MLPClassifier, Windows
from brisknet.data.sequences.reading import open_sequences
from brisknet.experiments.batch_study import Curve

BATCHES, EPOCHS, RATE_FOR_A_PATTERN = (1, 2, 4, 8, 16, 32, 64, 128, 256), 16, 0.05
GOAL_EPOCHS = 4, 8
"""The errors to reach are those of single patterns after so many."""


def learner(batch):
    return MLPClassifier(
        hidden_layer_sizes=200,
        activation="logistic",
        output_activation="logistic",
        loss="squared_error",
        solver="sgd",
        momentum=0,
        alpha=0,
        batch_size=batch,
        learning_rate_init=RATE_FOR_A_PATTERN * batch,
        random_state=0,
        n_jobs=1,
    )


def curve_of(model, patterns):
    seconds = float(np.median(model.history_["seconds"]))
    connections = sum(each.size for each in model.coefs_ + model.intercepts_)
    return Curve(
        model.batch_size, model.loss_curve_, seconds, connections * patterns / seconds / 1e6
    )


def main(folder):
    recordings = list(open_sequences(folder, None).read())
    windows = Windows([each.frames for each in recordings], 9)
    digits, models = [int(each.name[0]) for each in recordings], list(map(learner, BATCHES))
    for _ in range(EPOCHS):
        for model in models:
            model.partial_fit(windows, digits, classes=range(10))
    patterns = sum(len(each.frames) - 8 for each in recordings)
    curves = [curve_of(model, patterns) for model in models]
    goals = [curves[0].errors[each - 1] for each in GOAL_EPOCHS]
    print(f"{patterns:,} patterns")
    titles = (title for goal in goals for title in (f"epochs to {goal:.4f}", "speed-up"))
    timing.print_header("batch", "MCUPS", *titles)
    for curve in curves:
        cells = []
        for goal in goals:
            speedup = curves[0].seconds_to(goal) / curve.seconds_to(goal)
            reached = f"{curve.epochs_to(goal):.1f}", f"{speedup:.2f}"
            cells += ["not reached", ""] if np.isnan(speedup) else reached
        timing.print_row(curve.batch, f"{curve.mcups:,.0f}", *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
