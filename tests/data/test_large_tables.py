import gc
import gzip
import io
import json
import os
import shutil
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import brisknet
from brisknet.api.preview import contents, preview
from brisknet.config.requests import Request, TrainRequest
from brisknet.data.large_tables import PiecedTable
from brisknet.data.readers import Dialect
from brisknet.events import Listener

pytestmark = pytest.mark.sampled(every=3)

ROWS, LATE = 3000, 2900
MODELS = {
    "mlp": "--model mlp --hidden 16 --epochs 8 --batch-size 32 --learning-rate 0.01",
    "tabular": "--members 2 --hidden 16 --epochs 8 --batch-size 32",
    "cascade": "--model cascade --max-units 2",
}
MLP = MODELS["mlp"]

RANDOM = np.random.default_rng(0)
CLASSES = np.arange(ROWS) * 3 // ROWS
"""Sorted, as many files are."""
INPUTS = (RANDOM.normal(100, 4, (ROWS, 5)) + 25 * np.eye(3, 5)[CLASSES]).round().astype(np.float32)
AMOUNTS = 1000 + INPUTS @ np.array([3, -2, 1, 0, 0], np.float32)
COLOURS = RANDOM.choice(["red", "green", "blue"], ROWS)
FORMS = {
    "float32": INPUTS,
    "float64": INPUTS.astype(np.float64),
    "float16": INPUTS.astype(np.float16),
    "uint8": INPUTS.astype(np.uint8),
    "int64": INPUTS.astype(np.int64),
    "big-endian": INPUTS.astype(">f4"),
    "fortran": np.asfortranarray(INPUTS),
    "records": np.rec.fromarrays(INPUTS.T, names="a,b,c,d,e"),
}


@pytest.fixture(autouse=True)
def little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.02")
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    np.save("x.npy", INPUTS)
    np.save("y.npy", CLASSES)
    yield
    if os.name == "nt":  # a scratch file keeps its name there while anything still maps it
        gc.collect()
    assert not list(scratch.glob("*"))


@pytest.fixture
def in_memory(cli, monkeypatch):
    def run(command, status=0):
        with monkeypatch.context() as patch:
            patch.delenv("BRISKNET_HOLD_MB")
            return cli(command, status)

    return run


def train(cli, arguments):
    run = cli(f"train {arguments} -o m.model --seed 0 --threads 1 --json")
    assert "is large" in run.err
    return json.loads(run.out), run.err


def mixed_frame():
    """The kind needs both the colour and the size. Sizes and kinds have gaps."""
    kinds = np.where(COLOURS == "red", "warm", np.array(["small", "big", "big"])[CLASSES])
    place = pl.int_range(ROWS)
    frame = pl.DataFrame({"size": INPUTS[:, 0], "other": INPUTS[:, 3].astype(int)})
    return frame.with_columns(colour=COLOURS, kind=kinds).with_columns(
        pl.when(place % 7 != 3).then("other"), pl.when(place % 100 != 99).then("kind")
    )


def write_parquet(frame, name="t.parquet"):
    frame.write_parquet(name, row_group_size=700)


def changed(frame, column, row, value):
    cells = frame[column].to_list()
    cells[row] = value
    return frame.with_columns(pl.Series(column, cells))


def assert_streamed_as_in_memory(cli, in_memory, data, answers="", probabilities=True):
    streamed, held = (run(f"evaluate m.model {data} {answers} --json") for run in (cli, in_memory))
    scores, expected = json.loads(streamed.out), json.loads(held.out)
    assert scores.pop("confusion", None) == expected.pop("confusion", None)
    assert scores["baseline"].pop("name") == expected["baseline"].pop("name")
    assert scores.pop("baseline") == pytest.approx(expected.pop("baseline"), rel=1e-3, abs=1e-6)
    assert scores == pytest.approx(expected, rel=1e-3, abs=1e-6)
    remarks = [line for line in streamed.err.splitlines() if "scratch file" not in line]
    assert sorted(remarks) == sorted(held.err.splitlines())
    command = f"predict m.model {data}" + " --probabilities" * probabilities
    streamed, held = (pl.read_csv(io.StringIO(run(command).out)) for run in (cli, in_memory))
    assert len(streamed) == ROWS
    assert_frame_equal(streamed, held, rel_tol=1e-4, abs_tol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_any_matrix_of_numbers_is_learnt(cli, in_memory, form):
    np.save("x.npy", FORMS[form])
    summary, remarks = train(cli, f"x.npy --labels y.npy {MLP}")
    assert summary["training"]["accuracy"] > 0.99
    if form != "records":
        assert ("scratch file" in remarks) == (form not in ("float32", "float64"))
    assert_streamed_as_in_memory(cli, in_memory, "x.npy", "--labels y.npy")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("place", [0, 2, 5])
def test_a_target_among_the_columns(cli, in_memory, model, place):
    np.save("x.npy", np.insert(INPUTS, place, CLASSES, axis=1))
    summary, remarks = train(cli, f"x.npy --target {place} {MODELS[model]} --test x.npy")
    assert summary["test"]["rows"] == ROWS and summary["test"]["accuracy"] > 0.99
    assert ("scratch file" in remarks) == (place == 2)
    assert_streamed_as_in_memory(cli, in_memory, "x.npy")


@pytest.mark.parametrize("model", MODELS)
def test_regression_is_scored_as_numpy_would(cli, model):
    np.save("y.npy", AMOUNTS)
    train(cli, f"x.npy --labels y.npy --task regression {MODELS[model]}")
    cli("predict m.model x.npy -o out.npy")
    rmse = np.sqrt(np.square(np.load("out.npy")[:, 0] - AMOUNTS).mean())
    figures = json.loads(cli("evaluate m.model x.npy --labels y.npy --json").out)
    assert figures["rmse"] == pytest.approx(rmse, rel=1e-3)
    assert rmse < 0.25 * AMOUNTS.std()


@pytest.mark.parametrize("model", MODELS)
def test_parquet_with_categories_and_gaps(cli, in_memory, model):
    write_parquet(frame := mixed_frame())
    summary, remarks = train(cli, f"t.parquet --target kind {MODELS[model]}")
    assert "'kind', data row 100: the target is missing" in remarks and "(30 rows)" in remarks
    assert summary["training"]["accuracy"] > 0.97
    known = frame.drop_nulls("kind")
    figures = json.loads(cli("evaluate m.model t.parquet --json").out)
    right = brisknet.load("m.model").predict(known.drop("kind")) == known["kind"].to_numpy()
    assert (figures["rows"], figures["accuracy"]) == (ROWS - 30, pytest.approx(right.mean()))
    assert_streamed_as_in_memory(cli, in_memory, "t.parquet")


@pytest.mark.parametrize("classes", [["a", "b", "c", "rare"], [0, 1, 2, 3]])
def test_a_class_in_only_the_last_row(cli, classes):
    write_parquet(pl.DataFrame(INPUTS).with_columns(y=np.array(classes)[[*CLASSES[:-1], 3]]))
    train(cli, f"t.parquet --target y {MLP}")
    assert brisknet.load("m.model").classes_.tolist() == classes


def test_gaps_that_begin_late_in_the_file(cli, in_memory):
    (spoilt := INPUTS.copy())[LATE:, 3] = np.nan
    np.save("x.npy", spoilt)
    (labels := CLASSES.astype(float))[300:900] = np.nan
    np.save("y.npy", labels)
    summary, remarks = train(cli, f"x.npy --labels y.npy {MLP}")
    assert "row 301" in remarks and "(600 rows)" in remarks
    assert summary["training"]["accuracy"] > 0.99
    assert_streamed_as_in_memory(cli, in_memory, "x.npy", "--labels y.npy")


@pytest.mark.parametrize("kind", ["names in a CSV file", "one-hot", "flags", "two amounts"])
def test_other_answers(cli, in_memory, kind):
    labels = "y.csv" if "CSV" in kind else "y.npy"
    pl.DataFrame({"name": np.array(["a", "b", "c"])[CLASSES]}).write_csv("y.csv")
    answers = {
        "flags": np.column_stack([CLASSES > 0, CLASSES > 1]).astype(int),
        "two amounts": np.column_stack([AMOUNTS, INPUTS[:, 1] / 7]),
    }
    np.save("y.npy", answers.get(kind, np.eye(3)[CLASSES]))
    figures = train(cli, f"x.npy --labels {labels} {MLP}")[0]["training"]
    assert figures["r2" if kind == "two amounts" else "accuracy"] > 0.98
    assert_streamed_as_in_memory(cli, in_memory, "x.npy", f"--labels {labels}", False)


def test_groups_are_held_out(cli):
    write_parquet(mixed_frame().with_columns(owner=pl.int_range(ROWS) % 50))
    summary, _ = train(cli, f"t.parquet --target kind --group owner --validation 0.2 {MLP}")
    assert summary["validation_score"] > 0.95


def test_strangers_late_in_the_file_are_pointed_out_once(cli, in_memory):
    write_parquet(frame := mixed_frame())
    train(cli, f"t.parquet --target kind {MLP}")
    for row in (1500, LATE):
        frame = changed(changed(frame, "colour", row, "pink"), "kind", row + 1, f"odd{row}")
    write_parquet(frame)
    remarks = cli("evaluate m.model t.parquet").err
    assert "'colour', data row 1501:" in remarks and "'kind', data row 1502:" in remarks
    assert remarks.count("(2 rows)") == 2
    assert_streamed_as_in_memory(cli, in_memory, "t.parquet")


@pytest.mark.parametrize("form", ["float32", "fortran"])
def test_infinity_is_reported_by_its_true_row(cli, in_memory, form):
    train(cli, f"x.npy --labels y.npy {MLP}")
    (spoilt := FORMS[form].copy("K"))[LATE, 2] = np.inf
    np.save("x.npy", spoilt)
    for command in ("evaluate m.model x.npy --labels y.npy", "predict m.model x.npy -o out.csv"):
        message = in_memory(command, 2).err.splitlines()[-1]
        assert "x.npy, column '2', data row 2901:" in message
        assert cli(command, 2).err.splitlines()[-1] == message
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("odd", [np.inf, -np.inf, 1e30])
def test_one_wild_value_does_not_spoil_training(cli, odd):
    (spoilt := INPUTS.copy())[LATE, 3] = odd
    np.save("x.npy", spoilt)
    assert train(cli, f"x.npy --labels y.npy {MLP}")[0]["training"]["accuracy"] > 0.99


def test_a_word_among_numbers_is_reported_by_its_true_row(cli):
    write_parquet(frame := mixed_frame())
    train(cli, f"t.parquet --target kind {MLP}")
    write_parquet(changed(frame.cast({"size": str}), "size", LATE, "huge"))
    assert "'size', data row 2901:" in cli("predict m.model t.parquet", 2).err


@pytest.mark.parametrize(
    ("name", "options"), [("t.csv", ""), ("t.csv.gz", ""), ("t.txt", "--encoding utf-16")]
)
def test_a_csv_file_trains_as_the_same_table_in_parquet_does(cli, in_memory, name, options):
    frame = mixed_frame().cast({"size": pl.Float64, "other": pl.Float64})
    write_parquet(frame)
    text = frame.write_csv(separator=";" if options else ",") + "Source: us\n"
    content = text.encode("utf-16" if options else "utf-8")
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    expected = train(cli, f"t.parquet --target kind --test t.parquet {MLP}")[0]
    summary, remarks = train(cli, f"{name} {options} --target kind --test {name} {MLP}")
    assert f"{name} is large, so it is parsed once" in remarks
    assert "line 3002 ('Source: us') was left out as a footer" in remarks
    assert "'kind', data row 100: the target is missing" in remarks
    assert (summary["training"], summary["test"]) == (expected["training"], expected["test"])
    assert_streamed_as_in_memory(cli, in_memory, f"{name} {options}")


def test_a_csv_file_with_labels_and_weights(cli):
    """The rows without weight have wrong labels, and are the most."""
    counts = np.arange(ROWS) % 3 == 0
    pl.DataFrame(INPUTS).with_columns(w=counts.astype(int)).write_csv("t.csv")
    pl.DataFrame({"y": np.where(counts, CLASSES, (CLASSES + 1) % 3)}).write_csv("y.csv")
    train(cli, f"t.csv --labels y.csv --sample-weight w {MLP}")
    figures = json.loads(cli("evaluate m.model t.csv --labels y.npy --json").out)
    assert figures["accuracy"] > 0.98


def test_what_shows_late_in_a_csv_file_holds_for_its_whole_column(cli, in_memory):
    codes = np.array(["01", "1", "001"])[CLASSES]
    late = np.where(np.arange(ROWS) < ROWS // 3, "07", COLOURS)
    frame = pl.DataFrame({"code": codes, "late": late, "x": INPUTS[:, 4], "y": CLASSES})
    frame.write_csv("t.csv")
    assert train(cli, f"t.csv --target y --categorical code {MLP}")[0]["training"]["accuracy"] == 1
    assert "does not know" not in in_memory("predict m.model t.csv").err
    changed(frame.cast({"x": str}), "x", LATE, "huge").write_csv("t.csv")
    for run in (cli, in_memory):
        assert "'x', data row 2901: 'huge' is not a number" in run("train t.csv --target y", 2).err


def test_a_large_csv_file_is_previewed_and_swept(cli):
    mixed_frame().write_csv("t.csv")
    assert contents(Path("t.csv"), Request())["rows"] == ROWS
    found = preview(TrainRequest.of({"target": "kind"}, data=Path("t.csv")), Listener())
    assert [each["holds"] for each in found["columns"]] == 2 * ["numeric"] + ["categorical"]
    swept = cli("sweep t.csv --target kind --model mlp --epochs 2 --vary hidden=4/8 --seed 0")
    assert "parsed once" in swept.err


def test_a_large_csv_file_is_never_held(monkeypatch):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "1")
    rows = "".join(f"{row},{'1,' * 30}{f'text {row} ' * 20}\n" for row in range(20_000))
    Path("t.csv").write_text(",".join(f"c{place}" for place in range(32)) + "\n" + rows)
    tracemalloc.start()
    try:
        table = PiecedTable.if_large(Path("t.csv"), (), Dialect())
        total = sum(piece["c0"].numbers().sum() for piece in table.pieces())
        assert tracemalloc.get_traced_memory()[1] < 3e6  # the table takes over 10 MB
    finally:
        tracemalloc.stop()
    assert total == sum(range(20_000))


def test_a_csv_file_does_not_fill_the_disk(cli, monkeypatch):
    mixed_frame().write_csv("t.csv")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    assert "Set TMPDIR to a folder with room" in cli("train t.csv --target kind", 2).err


def test_labels_of_another_length(cli):
    np.save("y.npy", CLASSES[1:])
    assert "3,000 rows, and y.npy has 2,999" in cli("train x.npy --labels y.npy", 2).err


def test_a_scratch_folder_that_cannot_be_made(cli, monkeypatch):
    monkeypatch.setenv("TMPDIR", "y.npy/below")
    assert "Set TMPDIR to a folder with room" in cli("train x.npy --labels y.npy", 2).err


def npy_claiming(rows):
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 5)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + INPUTS.tobytes()


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", content)
    return file.getvalue()


def parquet_bytes():
    write_parquet(mixed_frame(), file := io.BytesIO())
    return file.getvalue()


def parquet_claiming(rows):
    """Counts are zigzag varints in the footer, whose own length comes last."""

    def field(count):
        groups = [2 * count >> shift & 127 for shift in range(0, (2 * count).bit_length(), 7)]
        return bytes([0x16, *(each | 128 for each in groups[:-1]), groups[-1]])

    mixed_frame().write_parquet(file := io.BytesIO())
    content = file.getvalue()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8].replace(field(ROWS), field(rows))
    return content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


DAMAGED = {
    "cut.npy": lambda: npy_claiming(ROWS)[:-1],
    "cut_header.npy": lambda: npy_claiming(ROWS)[:40],
    "lying.npy": lambda: npy_claiming(10**8),
    "boasting.npy": lambda: npy_claiming(10**18),
    "cut.npz": lambda: zipped(npy_claiming(ROWS))[:-100],
    "lying.npz": lambda: zipped(npy_claiming(10**8)),
    "cut.parquet": lambda: parquet_bytes()[:-100],
    "gutted.parquet": lambda: parquet_bytes()[:100] + parquet_bytes()[4000:],
    "long_footer.parquet": lambda: parquet_bytes()[:-8] + b"\xff\xff\xff\x7fPAR1",
    "lying.parquet": lambda: parquet_claiming(10**8),
    "boasting.parquet": lambda: parquet_claiming(10**15),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_named_and_its_claim_is_not_allocated(cli, in_memory, name):
    Path(name).write_bytes(DAMAGED[name]())
    target = "kind" if name.endswith("parquet") else "0"
    tracemalloc.start()
    try:
        for run in (cli, in_memory):
            message = run(f"train {name} --target {target}", 2).err
            assert name in message and ("cannot be read" in message or "damaged" in message)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
