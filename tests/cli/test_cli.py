import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import run_python

import brisknet

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(5000, 1000, 300).round(1),
        "colour": RANDOM.choice(["red", "green", "blue"], 300),
        "age": RANDOM.integers(1, 90, 300),
    }
)
TABLE["kind"] = np.where(
    TABLE["size"] > 5000, "big", np.where(TABLE["colour"] == "red", "hot", "dull")
)
TABLE["price"] = 100 * TABLE["size"] + 50_000 * (TABLE["colour"] == "red")
CLEAN = TABLE.to_csv(index=False)
TRAIN = "train data.csv --target kind --drop price --seed 0 --model mlp "
TRAIN += "--learning-rate 0.02 --epochs 60"


@pytest.fixture(autouse=True)
def table(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)


def test_train_evaluate_predict_inspect(cli):
    trained = cli(f"{TRAIN} --hidden 32,16 -o a.model --test data.csv --json")
    summary = json.loads(trained.out)
    assert "300 rows" in trained.err
    assert "colour  categorical  3 values" in trained.err
    assert summary["network"] == "5-32-16-3"
    assert min(summary["mcups"], summary["seconds"]) > 0
    scores = json.loads(cli("evaluate a.model data.csv --json").out)
    assert scores == summary["test"]
    cli("predict a.model data.csv -o out.csv --probabilities")
    predicted = pd.read_csv("out.csv")
    assert list(predicted) == ["kind", "probability_big", "probability_dull", "probability_hot"]
    assert (predicted["kind"] == TABLE["kind"]).mean() == scores["accuracy"] > 0.97
    assert json.loads(cli("inspect a.model --json").out)["classes"] == ["big", "dull", "hot"]
    assert "5-32-16-3" in cli("inspect a.model").out


def test_regression_predicts_in_the_users_units(cli):
    summary = cli("train data.csv --target price --drop kind --seed 0").out
    assert all(word in summary for word in ("rmse", "seconds", "members"))
    predicted = pd.read_csv(io.StringIO(cli("predict data.model data.csv").out))["price"]
    rmse = np.sqrt(((predicted - TABLE["price"]) ** 2).mean())
    assert json.loads(cli("evaluate data.model data.csv --json").out)["rmse"] == pytest.approx(rmse)
    assert rmse < 0.05 * TABLE["price"].std()


def test_options_reach_the_model(cli):
    options = (
        "--activation tanh --solver sgd --batch-size 7 --schedule cosine --dropout 0.1 --threads 1 "
        "--weight-decay 0.2 --validation 0.25 --loss squared_error --output-activation softmax"
    )
    cli(f"{TRAIN} {options}")
    expected = brisknet.MLPClassifier(
        activation="tanh",
        solver="sgd",
        batch_size=7,
        learning_rate="cosine",
        dropout=0.1,
        n_jobs=1,
        weight_decay=0.2,
        early_stopping=True,
        validation_fraction=0.25,
        loss="squared_error",
        output_activation="softmax",
        random_state=0,
        learning_rate_init=0.02,
        max_iter=60,
    )
    assert brisknet.load("data.model").get_params() == expected.get_params()


def test_models_pass_between_python_and_the_command_line(cli):
    cli(TRAIN)
    expected, model = (
        cli("predict data.model data.csv").out.split()[1:],
        brisknet.load("data.model"),
    )
    for table in (
        TABLE[TABLE.columns[::-1]],
        pl.read_csv("data.csv"),
        TABLE.drop(columns="kind").to_numpy(),
    ):
        assert model.predict(table).tolist() == expected
    numbers = TABLE[["age", "size"]]
    model = brisknet.MLPClassifier(max_iter=3).fit(numbers, TABLE["kind"])
    model.save("python.model")
    assert cli("predict python.model data.csv").out.split()[1:] == model.predict(numbers).tolist()
    scores = json.loads(cli("evaluate python.model data.csv --target kind --json").out)
    assert scores["accuracy"] == model.score(numbers, TABLE["kind"])


def with_lines(change):
    return "\n".join(change(CLEAN.splitlines())) + "\n"


SAME_TABLE = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "capitals in the header": with_lines(lambda lines: [lines[0].upper(), *lines[1:]]),
    "empty rows": with_lines(lambda lines: [*lines[:9], "", ",,,,", *lines[9:], ",,,,"]),
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_same_model(cli, tmp_path, text):
    (tmp_path / "o[1].csv").write_bytes(text.encode())
    train = "train data.csv --target kind --drop price --seed 0 --epochs 3 --members 2 --hidden 16"
    cli(train)
    cli(train.replace("data.csv", "o[1].csv") + " -o other.model")
    expected = cli("predict data.model data.csv --probabilities").out.splitlines()[1:]
    for pair in ("data.model o[1].csv", "other.model data.csv"):
        found = cli(f"predict {pair} --probabilities").out.splitlines()[1:]
        if text == SAME_TABLE["empty rows"] and pair.endswith("o[1].csv"):
            del found[8]  # empty cells with data below them are a row to predict
        assert found == expected


BAD_TABLES = {
    "empty": ("", "no data rows"),
    "header only": ("size,kind,price\n", "no data rows"),
    "ragged": (CLEAN + "1,2\n", "too few or too many fields"),
    "no header": (with_lines(lambda lines: lines[1:]), "must be the header"),
    "stray word": (
        CLEAN + "five,red,3,big,1\n",
        "column 'size', data row 301: 'five' is not a number",
    ),
    "no target": ("size,kind,price\n1,,1\n2,,1\n", "the target is missing, here and in every"),
    "one class": ("size,kind,price\n1,a,1\n2,a,1\n", "nothing to learn"),
    "latin-1": (CLEAN + "1,r\udce9d,3,big,1\n", "UTF-8"),
    "dates": ("day,kind,price\n01/02/2020,a,1\n03/02/2020,b,1\n", "--date-order dmy"),
    "identifiers": (
        "id,kind,price\n" + "".join(f"x{n},{n % 2},1\n" for n in range(1001)),
        "no inputs to learn from ('id': identifiers",
    ),
}


@pytest.mark.parametrize(("text", "message"), BAD_TABLES.values(), ids=BAD_TABLES)
def test_a_bad_table_gets_one_plain_message(cli, tmp_path, text, message):
    (tmp_path / "data.csv").write_bytes(text.encode(errors="surrogateescape"))
    (line,) = cli(TRAIN, status=2).err.splitlines()
    assert "data.csv" in line
    assert message in line
    assert not (tmp_path / "data.model").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --target kind", "absent.csv: No such file"),
        ("train data.csv", "--target: 'size', 'colour'"),
        ("train data.csv --target kinds", "Did you mean 'kind'?"),
        ("train data.csv --target kind --hidden 5,x", "--hidden"),
        ("train data.csv --target kind --dropout 2", "dropout must be"),
        ("train data.csv --target kind -o absent/a.model", "no folder absent"),
        ("train data.csv --target kind -o data.csv", "is an input"),
        ("train data.csv --target kind --task regression", "not a number"),
        ("train data.csv --target price --solver sgd --learning-rate 1000", "diverged in epoch"),
        ("train data.csv --target kind --test-labels data.csv", "of --test, so it needs that"),
        ("train data.csv --target kind --drop colours", "Did you mean 'colour'?"),
        ("train data.csv --target kind --solver sgd --members 2", "is for --model mlp or cascade"),
        ("predict data.csv data.csv", "not a brisknet model"),
        ("inspect .", "Is a directory"),
    ],
)
def test_a_mistake_exits_with_status_2(cli, command, message):
    assert message in cli(command, status=2).err


def test_missing_values_and_unseen_categories_are_neutral(cli, tmp_path):
    cli(TRAIN)
    rows = [f"{TABLE['size'].mean()},,40", "NA,?,40", ",mauve,40"]
    (tmp_path / "new.csv").write_text("\n".join(["size,colour,age", *rows]))
    assert len(set(cli("predict data.model new.csv --probabilities").out.splitlines()[1:])) == 1


def test_a_missing_column_and_unknown_labels_are_named(cli):
    cli(TRAIN)
    TABLE.drop(columns="age").to_csv("new.csv", index=False)
    assert "no column 'age'" in cli("predict data.model new.csv", status=2).err
    TABLE.assign(kind=TABLE["kind"] + "ish").to_csv("new.csv", index=False)
    assert "not one of the model's classes" in cli("evaluate data.model new.csv", status=2).err
    TABLE.assign(kind=["odd", *TABLE["kind"][1:]]).to_csv("new.csv", index=False)
    assert "'odd'" in cli("evaluate data.model new.csv").err


def test_labels_cannot_become_spreadsheet_formulas(cli):
    TABLE.replace({"big": "=1+1", "hot": "a;@x", "dull": "-1"}).rename(
        columns={"kind": "+kind"}
    ).to_csv("data.csv", index=False)
    cli(TRAIN.replace("kind", "+kind"))
    header, *labels = cli("predict data.model data.csv").out.split()
    assert (header, set(labels)) == ("'+kind", {"'=1+1", "a;'@x", "-1"})


@pytest.mark.parametrize(
    ("target", "option", "task"),
    [
        ("age", "", "regression"),
        ("age", "--task classification", "classification"),
        ("decade", "", "classification"),
    ],
)
def test_a_few_whole_numbers_are_classes(cli, target, option, task):
    TABLE.assign(decade=TABLE["age"] // 10).to_csv("data.csv", index=False)
    cli(f"train data.csv --target {target} --epochs 1 --members 2 {option}")
    assert json.loads(cli("inspect data.model --json").out)["task"] == task


@pytest.mark.parametrize("command", ["train", "sweep", "plan"])
def test_long_help_has_sections(cli, command):
    sections = dict(each.split(":", 1) for each in cli(f"{command} -h").out.split("\n\n")[2:])
    assert list(sections)[:3] == ["Arguments", "What to learn", "The model"]
    assert "DATA" in sections["Arguments"] and "--json" in sections["Options"]
    assert "--pool-size" in sections["Cascades"] and "--epochs" in sections["Training"]


def test_help_imports_nothing_heavy():
    heavy = "{'numpy', 'sklearn', 'llvmlite', 'duckdb'}"
    assert run_python(f"import sys, brisknet.cli.app; print({heavy} & set(sys.modules))") == "set()"
    assert "train" in subprocess.check_output(
        [sys.executable, "-m", "brisknet", "--help"], text=True
    )


def test_letter_reaches_96_percent(cli, tmp_path, shared_data):
    header, *rows = (shared_data / "tabular" / "letter.csv").read_text().splitlines(keepends=True)
    (tmp_path / "letter.csv").write_text(header + "".join(rows[:16_000]))
    (tmp_path / "test.csv").write_text(header + "".join(rows[16_000:]))
    cli("train letter.csv --target letter --model mlp --hidden 256,256 -o letter.model --seed 0")
    scores = json.loads(cli("evaluate letter.model test.csv --json").out)
    assert scores["rows"] == 4000
    assert scores["accuracy"] >= 0.96
