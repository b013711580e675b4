"""Models in int8 beside their floats, each built for a Cortex-M4 and run under QEMU.

    python -m benchmarks.microcontroller DATA [digits] [speakers] [mnist] [letter]

DATA has the spoken digits' `recordings`, a folder `mnist`, and `letter.csv`. A model is calibrated
on its training data. Its accuracy is that of the compiled header, on test data that took no part.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import soundfile

import brisknet
from benchmarks import timing
from benchmarks.image_sets import idx_set

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from c_programs import CLIPS, LOGITS, Program, clips_as_bytes

CLASSES = """
    float *const numbers = (float *)OUTSIDE, results[NET_OUTPUTS];
    while (board_read(numbers, 4 * NET_NUMBERS)) {
        const int32_t winner = PREDICT(numbers, results);
        board_write(&winner, 4);
    }
"""


def recordings(folder, pattern):
    """The paths and digits of the files that do not match a pattern, and of those that do."""
    paths = sorted((folder / "recordings").glob("*.wav"))
    parts = ([each for each in paths if each.match(pattern) == wanted] for wanted in (False, True))
    return [(part, np.array([each.name[0] for each in part])) for part in parts]


def digits(folder):
    (X, y), test = recordings(folder, "*_[0-4].wav")
    yield "digits, dscnn", brisknet.ConvNetClassifier("dscnn", random_state=0).fit(X, y), X, *test


def mnist(folder):
    X, y, *test = idx_set(folder / "mnist")
    yield "MNIST, lenet5", brisknet.ConvNetClassifier(random_state=0).fit(X, y), X, *test


def letter(folder):
    """The customary split: the last 4,000 rows are the test."""
    table = pd.read_csv(folder / "letter.csv")
    target = table.select_dtypes(exclude="number").columns[0]
    X, y = table.drop(columns=target), table[target].to_numpy()
    for name in "mlp", "tabular":
        model = brisknet.train(table[:16_000], target=target, model=name, seed=0)
        yield f"letter, {name}", model, X[:16_000], X[16_000:], y[16_000:]


def measure(title, model, calibration, X, y, scratch):
    report, is_sound = model.export(scratch / "net.h", int8=calibration), isinstance(X, list)
    if is_sound:
        given = clips_as_bytes(soundfile.read(each, dtype="int16")[0] for each in X)
        main = integers = CLIPS
    else:
        given = np.asarray(X)
        main = CLASSES.replace("PREDICT", report["function"])
        integers = LOGITS
    on_host, on_chip = (
        Program(scratch, integers, it)(given, np.int32) for it in ("sanitised", "cortex-m4")
    )
    assert len(on_host) and np.array_equal(on_host, on_chip)
    program = Program(scratch, main, "cortex-m4")
    winners = (on_chip if is_sound else program(given, np.int32)).reshape(len(y), -1)[:, 0]
    scores = [model.score(X, y), np.mean(model.classes_[winners] == y)]
    if not is_sound:
        model.export(scratch / "net.onnx", int8=calibration)
        runtime = onnxruntime.InferenceSession(scratch / "net.onnx")
        dtype = float if "double" in runtime.get_inputs()[0].type else np.float32
        scores.append(np.mean(runtime.run(None, {"X": given.astype(dtype)})[0] == y))
    sizes = (
        f"{it / 1000:.1f}"
        for pair in zip((report["flash"], report["ram"]), program.sizes_beyond_the_board())
        for it in pair
    )
    whole = " and ".join(f"{each / 1000:.1f}" for each in program.sizes())
    shown = [*(f"{each:.2%}" for each in scores), *[""] * is_sound]
    timing.print_row(
        title, *shown, report["int8"]["fine_tuned"], *sizes, whole, f"{report['multiply_adds']:,}"
    )


def speakers(folder):
    timing.print_header("speaker left out", "dscnn")
    for name in sorted({each.name.split("_")[1] for each in (folder / "recordings").glob("*.wav")}):
        training, test = recordings(folder, f"*_{name}_*.wav")
        model = brisknet.ConvNetClassifier("dscnn", random_state=0).fit(*training)
        timing.print_row(name, f"{model.score(*test):.1%}")


def main(folder, *names):
    warnings.simplefilter("ignore", brisknet.BrisknetWarning)
    folder, names = Path(folder), names or ("digits", "mnist", "letter", "speakers")
    timing.print_header(
        "model",
        "float",
        "int8",
        "in ONNX",
        "fine-tuned",
        "flash",
        "linked",
        "RAM",
        "linked",
        "all told",
        "multiply-adds",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for task in (each for each in (digits, mnist, letter) if each.__name__ in names):
            for each in task(folder):
                measure(*each, Path(scratch))
    if "speakers" in names:
        speakers(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
