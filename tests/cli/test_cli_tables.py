"""How the commands understand a table, and the options that overrule them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import brisknet

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": np.arange(200),
        "size": np.where(np.arange(200) % 20, RANDOM.normal(5000, 900, 200).round(1), np.nan),
        "town": RANDOM.choice(["Köln", "Bern", "Lyon"], 200),
        "day": pd.date_range("2020-01-01", periods=200),
        "floor": RANDOM.integers(5, size=200),
    }
)
TABLE["kind"] = np.where(TABLE["town"] == "Bern", "yes", "no")
INPUTS = TABLE.drop(columns="kind")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
QUICK = "--epochs 40 --members 2 --hidden 32 --seed 0"
TRAIN = f"train data.csv --target kind {QUICK}"


@pytest.fixture(autouse=True)
def files(tmp_path):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    INPUTS.to_csv(tmp_path / "inputs.csv", index=False)


def result(cli, command):
    return json.loads(cli(f"{command} --json").out)


def csv_file(title="", **options):
    def write(name):
        text = title + TABLE.to_csv(index=False, **options)
        Path(name).write_bytes(text.encode(options.get("encoding", "utf-8")))

    return write


def arff_file(name):
    types = {"town": "string", "day": "string", "kind": "{no,yes}"}
    header = "".join(f"@attribute {each} {types.get(each, 'numeric')}\n" for each in TABLE)
    csv_file(f"@relation flats\n{header}@data\n", header=False, na_rep="?")(name)


SAME_TABLE = {
    "a.tsv.gz": lambda name: TABLE.to_csv(name, sep="\t", index=False),
    "a.parquet": lambda name: pl.read_csv("data.csv", try_parse_dates=True).write_parquet(name),
    "a.xlsx": lambda name: TABLE.to_excel(name, index=False, engine="xlsxwriter"),
    "a.jsonl": lambda name: TABLE.to_json(name, orient="records", lines=True, date_format="iso"),
    "compact.csv": csv_file(date_format="%Y%m%d"),
    "a.arff": arff_file,
    "na.csv": csv_file(na_rep="NA", date_format="%d/%m/%Y"),
    "mark.csv": csv_file(na_rep="?", encoding="utf-8-sig", lineterminator="\r\n"),
    "wide.csv": csv_file(float_format=lambda number: str(number).translate(FULL_WIDTH)),
    "a.csv --missing -999": csv_file(na_rep="-999"),
    "commas.csv": csv_file(sep=";", decimal=","),
    "thousands.csv": csv_file(float_format="{:,}".format),
    "title.csv": csv_file("Flats for sale\n\n"),
    "a.csv --encoding cp1252": csv_file(encoding="cp1252"),
}


@pytest.mark.parametrize("spelling", SAME_TABLE)
def test_every_file_gives_the_model_of_a_clean_one(cli, spelling):
    name, *option = spelling.split()
    SAME_TABLE[spelling](name)
    cli(TRAIN)
    cli(f"train {spelling} --target kind {QUICK} -o other.model")
    expected = cli("predict data.model data.csv --probabilities").out
    for pair in (f"data.model {spelling}", "other.model data.csv"):
        assert cli(f"predict {pair} --probabilities").out == expected
    if option and option[0] != "--missing":
        assert option[0] in cli(f"train {name} --target kind", status=2).err


def test_it_says_how_it_understood_each_column_and_what_it_left_out(cli):
    odd = TABLE.assign(kind=[None, *TABLE["kind"][1:]], floor=[np.inf, *TABLE["floor"][1:]])
    odd.to_csv("data.csv", index=False)
    run = cli(f"{TRAIN} --json")
    assert {
        "data.csv, column 'kind', data row 1: the target is missing, "
        "so the row is left out (1 row)",
        "data.csv: 200 rows. Target 'kind': classification into 2 classes (no, yes).",
        "id ignored it numbers the rows",
        "size numeric 10 missing",
        "town categorical 3 values",
        "day date",
        "floor numeric 1 infinite",
    } <= {" ".join(line.split()) for line in run.err.splitlines()}
    assert json.loads(run.out)["training"]["rows"] == 199


def test_words_that_differ_only_in_spelling_are_pointed_out(cli):
    odd = TABLE.assign(kind=["yes.", *TABLE["kind"][1:]], town=["BERN", *TABLE["town"][1:]])
    odd.to_csv("data.csv", index=False)
    remarks = cli(TRAIN).err
    assert "'yes.' matches no class, and is read as 'yes'" in remarks
    assert "'yes' and 'yes.' count as two classes" in cli(f"{TRAIN} --categorical kind").err
    assert "1 other spelling merged" in remarks


def test_options_overrule_the_reading_of_columns(cli):
    options = "--drop size,day --categorical FLOOR --numeric id --group town"
    assert result(cli, f"{TRAIN} {options}")["inputs"] == {
        "numeric": ["id"],
        "ignored": ["size", "town", "day"],
        "categorical": ["floor"],
    }


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ("--target floor", "classification"),
        ("--target floor --task regression", "regression"),
        ("--target floor --numeric floor", "regression"),
        ("--target id --categorical size,id", "classification"),
        ("--target kind --target KIND", "classification"),
        ("--target size,floor", "regression"),
    ],
)
def test_the_task(cli, options, task):
    cli(f"train data.csv {options} {QUICK}")
    assert result(cli, "inspect data.model")["task"] == task


def test_several_labels(cli):
    INPUTS.assign(swiss=TABLE["kind"] == "yes", high=1 * (TABLE["floor"] > 2)).to_csv("data.csv")
    assert result(cli, f"train data.csv --target swiss,high {QUICK}")["training"]["accuracy"] > 0.9
    header = cli("predict data.model data.csv --probabilities").out.split()[0]
    assert header == "swiss,high,probability_swiss,probability_high"


@pytest.mark.parametrize("model", ["tabular", "mlp --learning-rate 0.05", "cascade"])
def test_a_group_is_held_out_whole(cli, model):
    flats = pd.DataFrame({"flat": range(100), "kind": RANDOM.integers(2, size=100)})
    flats.assign(name="f" + flats["flat"].astype(str)).loc[np.arange(800) % 100].to_csv(
        "data.csv", index=False
    )
    scores = []
    for option in ("--drop", "--group"):
        cli(f"train data.csv --target kind --validation 0.3 --seed 0 --model {model} {option} flat")
        scores.append(result(cli, "inspect data.model")["validation_score"])
    assert scores[1] < 0.8 < 0.9 < scores[0]


LABEL_FILES = {
    "named.csv": lambda name: TABLE[["kind"]].to_csv(name, index=False),
    "bare.txt": lambda name: TABLE["kind"].to_csv(name, index=False, header=False),
    "numbers.txt": lambda name: np.savetxt(name, TABLE["kind"] == "yes"),
    "keyed.csv": lambda name: TABLE[["id", "kind"]].to_csv(name, index=False),
    "array.npy": lambda name: np.save(name, TABLE["kind"].to_numpy(str)),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_answers_in_a_file_of_their_own(cli, name):
    LABEL_FILES[name](name)
    expected = result(cli, TRAIN)["training"]
    train = f"train inputs.csv --labels {name} {QUICK} --test inputs.csv"
    summary = result(cli, f"{train} --test-labels {name}")
    evaluated = result(cli, f"evaluate inputs.model inputs.csv --labels {name}")
    assert summary["training"] == summary["test"] == evaluated
    assert evaluated["log_loss"] == expected["log_loss"]
    assert "--test-labels" in cli(train, status=2).err
    assert "--labels" in cli("evaluate inputs.model inputs.csv", status=2).err


def test_a_first_answer_is_never_silently_taken_for_a_header(cli):
    train, flags = f"train inputs.csv --labels labels.csv {QUICK}", 1 * (TABLE["kind"] == "yes")
    np.savetxt("labels.csv", [1, *flags], "%d")
    assert "has 200 rows, and labels.csv has 201 answers" in cli(train, status=2).err
    np.savetxt("labels.csv", ["yes", *TABLE["kind"]], "%s")
    assert "labels.csv: took its first row for a header" in cli(train).err
    TABLE["kind"].rename(0).to_csv("labels.csv", index=False)  # as pandas heads a nameless column
    assert result(cli, f"{train} --force")["training"] == result(cli, TRAIN)["training"]


def test_answers_that_do_not_line_up_or_would_leak(cli):
    train = f"train inputs.csv --labels labels.csv {QUICK}"
    TABLE[["id", "kind"]][::-1].to_csv("labels.csv", index=False)
    assert "column 'id', data row 1: inputs.csv has another value" in cli(train, status=2).err
    TABLE[["kind"]][1:].to_csv("labels.csv", index=False)
    assert "has 200 rows, and labels.csv has 199" in cli(train, status=2).err
    TABLE[["kind"]].to_csv("labels.csv", index=False)
    inputs = result(cli, train.replace("inputs.csv", "data.csv"))["inputs"]
    assert inputs["categorical"] == ["town"]


@pytest.mark.parametrize("model", ["tabular --members 2", "mlp --learning-rate 0.05", "cascade"])
def test_numpy_and_libsvm_files(cli, model):
    labels = np.arange(200) % 2
    matrix = np.column_stack([np.eye(200, 50), labels])
    np.save("x.npy", matrix), np.save("y.npy", labels), np.savez("both.npz", X=matrix, y=labels)
    sparse.save_npz("sparse.npz", sparse.csr_array(matrix))
    dump_svmlight_file(matrix, labels, "a.svm")
    for data in ("x.npy --labels y.npy", "both.npz", "sparse.npz --labels y.npy", "a.svm"):
        cli(f"train {data} --model {model} --seed 0 -o a.model")
        assert result(cli, f"evaluate a.model {data}")["accuracy"] == 1
        assert (brisknet.load("a.model").predict(matrix) == labels).all()


def test_labels_with_a_full_stop_or_capitals_are_pointed_out_and_scored(cli):
    TABLE.assign(kind=TABLE["kind"].str.upper() + ".").to_csv("test.csv", index=False)
    run = cli(f"{TRAIN} --test test.csv --json")
    assert "the label 'YES.' matches no class, and is read as 'yes'" in run.err
    assert json.loads(run.out)["test"] == json.loads(run.out)["training"]


def test_adult_as_it_is_published(cli, shared_data):
    for part in ("train", "test"):
        Path(f"{part}.csv").write_bytes((shared_data / f"tabular/adult_{part}.csv").read_bytes())
    options = "--target income --test test.csv --epochs 2 --members 2 --seed 0"
    scores = result(cli, f"train train.csv {options}")["test"]
    assert (scores["rows"], scores["accuracy"]) == (16_281, pytest.approx(0.86, abs=0.02))


@pytest.mark.parametrize("source", ["command line", "Python"])
def test_inspect_draws_a_tabular_model(cli, source):
    if source == "Python":
        model = brisknet.TabularClassifier(max_iter=5, n_members=2, hidden_layer_sizes=8)
        model.fit(TABLE[["size", "floor"]], TABLE["kind"]).save("data.model")
    else:
        cli("train data.csv --target kind --drop town,day --epochs 5 --members 2 --hidden 8")
    described = result(cli, "inspect data.model --plot a.svg --data data.csv")
    assert (described["estimator"], described["members"]) == ("TabularClassifier", 2)
    assert described["inputs"]["numeric"] == ["size", "floor"]
    for title in ("Learning curve", "validation", "Decision regions", "floor"):
        assert title in Path("a.svg").read_text()


def test_the_validation_score_is_not_that_of_the_luckiest_member(cli):
    cli("train data.csv --target size --members 4 --epochs 5 --seed 0")
    summary = result(cli, "inspect data.model")
    history = pd.DataFrame(brisknet.load("data.model").history_ | {"seconds": 0})
    best = history.groupby("member")["validation_score"].max()
    assert best.max() > summary["validation_score"] == pytest.approx(best.mean())


def test_a_model_past_the_limit_is_refused_before_any_file_is_left(cli):
    message = cli("train data.csv --target kind --hidden 100000,100000", status=2).err
    assert "the limit is 1,000,000,000" in message
    assert not list(Path().glob("*model*"))


def test_a_mark_for_missing_holds_in_a_frame_that_also_has_gaps(cli):
    cli(f"{TRAIN} --missing -999")
    model, marked = brisknet.load("data.model"), INPUTS.copy()
    marked.loc[0, "size"] = -999
    assert (model.predict_proba(marked) == model.predict_proba(INPUTS)).all()


@pytest.mark.parametrize(
    "target, remark",
    [
        ([*np.linspace(1, 2, 199), -9999], "taken for slips or marks"),
        (0.5, "the same in every row"),
        (TABLE["day"], "Most classes have a single row"),
    ],
)
def test_odd_targets_are_pointed_out(cli, target, remark):
    assert remark not in cli(f"train data.csv --target size {QUICK} -o size.model").err
    INPUTS.assign(kind=target).to_csv("data.csv", index=False)
    assert remark in " ".join(cli(TRAIN).err.split())
