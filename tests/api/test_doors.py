"""Python, the command line and a server's job give the same model, scores and remarks."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from sequence_files import write_wav
from serving import serving

import brisknet
from brisknet import BrisknetError, BrisknetWarning

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=120).round(3),
        "town": RANDOM.choice(["Ely", "ely", "Rye"], 120),
        "worth": RANDOM.integers(1, 5, 120),
        "kind": RANDOM.choice(["yes", "no", "no", "no"], 120),
    }
)
QUICK = {"epochs": 3, "seed": 0, "threads": 1}


def write_table():
    TABLE.assign(kind=TABLE["kind"].mask(TABLE.index == 7)).to_csv("a.csv", index=False)


def write_series():
    days = pd.date_range("2024-01-01", periods=80)[::-1]
    pd.DataFrame({"day": days, "sales": np.sin(np.arange(80) / 3)}).to_csv("a.csv", index=False)


def write_pictures():
    for number in range(12):
        (folder := Path("pictures", ["big cat", "big  cat", "dog"][number % 3])).mkdir(
            0o777, True, True
        )
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def write_sounds():
    for number in range(6):
        (folder := Path("sounds", ["low", "high"][number % 2])).mkdir(0o777, True, True)
        tone = np.sin(np.arange(2000) * (0.2 + number % 2 + number / 50)) * 9000
        write_wav(folder / f"{number}.wav", tone.astype(np.int16), 8000)


KINDS = {
    "table": (
        write_table,
        "a.csv",
        {"target": "kind", "members": 2, "sample_weight": "worth", "class_weight": "balanced"},
    ),
    "windows": (write_series, "a.csv", {"target": "sales", "window": 3, "hidden": "8"}),
    "forecast": (write_series, "a.csv", {"target": "sales", "lags": 4, "horizon": 2}),
    "pictures": (write_pictures, "pictures", {"model": "small_vgg", "filters": "2"}),
    "sounds": (write_sounds, "sounds", {"hidden": "8"}),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server") / "store"
    with serving(folder, "--workers", 1, is_warm=True) as server:
        yield server


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags(options):
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())


def repeatable(report):
    varying = "model", "seconds", "mcups", "images_per_second"
    return {
        name: each for name, each in json.loads(json.dumps(report)).items() if name not in varying
    }


def warned(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    assert all(each.category is BrisknetWarning and each.filename == __file__ for each in caught)
    return result, [str(each.message) for each in caught]


@pytest.mark.parametrize("kind", KINDS)
def test_the_three_doors_agree(cli, server, kind):
    write, data, own = KINDS[kind]
    write()
    options = own | QUICK
    job = server.client.train(data, **options)
    model, remarks = warned(lambda: brisknet.train(data, output="python.model", **options))
    printed = cli(f"train {data} {flags(options)} -o command.model --json")
    job.wait().download("server.model")

    assert len({Path(f"{it}.model").read_bytes() for it in ("python", "command", "server")}) == 1
    assert (
        repeatable(model.report_) == repeatable(json.loads(printed.out)) == repeatable(job.result)
    )
    assert remarks == model.report_["remarks"]
    assert remarks == [each["text"] for each in job.events() if each.get("odd")]
    assert set(remarks) <= set(printed.err.splitlines())
    assert remarks or kind == "sounds" or kind == "windows"
    scores, _ = warned(lambda: brisknet.evaluate(model, data))
    assert scores == json.loads(cli(f"evaluate command.model {data} --json").out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "--epochs must be a whole number of at least 1, not 0"),
        ({"solver": "newton"}, "--solver must be 'adam' or"),
        ({"class_weight": "maybe=2"}, "--class-weight names 'maybe'"),
        ({"sample_weight": "size"}, "column 'size', data row 2: a row's weight must be"),
        ({"model": "cascade", "dropout": 0.1}, "--dropout is for --model tabular or mlp"),
    ],
)
@pytest.mark.filterwarnings("ignore::brisknet.BrisknetWarning")
def test_the_three_doors_refuse_alike(cli, server, options, message):
    write_table()
    assert message in cli(f"train a.csv --target kind {flags(options)}", status=2).err
    for train in brisknet.train, lambda *given, **it: server.client.train(*given, **it).wait():
        with pytest.raises(BrisknetError, match=message):
            train("a.csv", target="kind", **options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("train", {"epochs": 0}),
        ("train", {"max_iter": 3}),
        ("train", {"vary": "hidden=2/3"}),
        ("train", {"model": "cascade", "dropout": 0.1}),
        ("train", {"model": "mlp", "solver": "rprop", "dropout": 0.1}),
        ("train", {"model": "cascade", "parallel": "chips"}),
        ("sweep", {}),
        ("sweep", {"vary": "hiden=2/3"}),
    ],
)
@pytest.mark.filterwarnings("ignore::brisknet.BrisknetWarning")
def test_a_job_that_cannot_be_right_is_refused_at_once_in_pythons_words(server, kind, options):
    write_table()
    with pytest.raises(BrisknetError) as refusal:
        getattr(brisknet, kind)("a.csv", target="kind", **options)
    request = {"kind": kind, "data": server.client.upload("a.csv")["id"], "options": options}
    answer = server.ask("POST", "/jobs", json=request)
    assert (answer.status_code, answer.json()["detail"]) == (422, str(refusal.value))


def test_a_client_takes_pythons_values(server):
    write_table()
    options = {"class_weight": {"yes": np.float32(3)}, "test": Path("a.csv"), **QUICK}
    job = server.client.train("a.csv", "kind", hidden=(4, 4), members=1, **options).wait()
    assert job.model().class_weight == {"yes": 3} and job.model().hidden_layer_sizes == (4, 4)
    vary = {"hidden": [4, (8, 8)], "members": range(1, 2)}
    found = server.client.sweep("a.csv", target="kind", vary=vary, **options).wait().result
    assert [each["options"]["hidden"] for each in found["trials"]] == ["4", "8,8"]


def test_a_jobs_results_replace_no_file_of_the_users(server):
    TABLE.to_csv("a.csv", index=False)
    job = server.client.train("a.csv", target="kind", model="mlp", **QUICK).wait()
    for name in "mine.txt", "mine.h", "mine.csv":
        Path(name).write_text("mine")
        with pytest.raises(BrisknetError, match="delete that one"):
            job.predict("a.csv", name) if name.endswith(".csv") else job.download(name)
        assert Path(name).read_text() == "mine"
    with pytest.raises(BrisknetError, match="an input"):
        job.predict("a.csv", "a.csv")
    for probabilities in False, True:
        job.predict("a.csv", "out.csv", probabilities=probabilities)


def test_pruning_retrains_with_the_rows_weights(cli):
    good = pd.DataFrame({"x": np.linspace(-1, 1, 100), "w": 1}).assign(y=lambda it: it["x"] > 0)
    good.to_csv("good.csv", index=False)
    wrong = good.assign(y=~good["y"], w=0)
    pd.concat([good, wrong, wrong]).to_csv("a.csv", index=False)
    options = "--model mlp --hidden 16 --epochs 60 --learning-rate 0.03 --seed 0"
    cli(f"train a.csv --target y --sample-weight w {options}")
    pruned = cli("prune a.model a.csv --densities 0.9 --epochs 60 --test good.csv --json").out
    assert json.loads(pruned)["densities"][1]["accuracy"] > 0.95


@pytest.mark.filterwarnings("ignore::brisknet.BrisknetWarning")
class TestPython:
    def test_a_frames_boolean_target_stays_boolean(self):
        table = TABLE.assign(kind=TABLE["size"] > 0)
        model = brisknet.train(table, "kind", class_weight={True: 2}, seed=0, members=1)
        assert (model.predict(table) == table["kind"]).mean() > 0.9
        assert model.class_weight == {True: 2}
        assert brisknet.evaluate(model, table)["accuracy"] > 0.9

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"sample_weight": "kind"}, "names the target"),
            ({"sample_weight": TABLE["worth"]}, "a column's name, and not its values"),
            ({"labels": TABLE["kind"]}, "--labels must be a path"),
            ({"epochs": True}, "--epochs must be a whole number"),
        ],
    )
    def test_values_of_the_wrong_sort(self, options, message):
        with pytest.raises(BrisknetError, match=message):
            brisknet.train(TABLE, "kind", **options)

    @pytest.mark.parametrize("frame", [pd.read_csv, pl.read_csv])
    def test_a_frame_trains_as_its_file_does(self, frame):
        write_table()
        models = [brisknet.train(it, "kind", test=it, **QUICK) for it in ("a.csv", frame("a.csv"))]
        np.testing.assert_array_equal(*(each.predict_proba(TABLE) for each in models))
        assert models[0].report_["test"] == models[1].report_["test"]
        assert [each.name for each in Path().iterdir()] == ["a.csv"]

    @pytest.mark.parametrize("class_weight", ["balanced", {"yes": 3.0}, None])
    def test_weights_mean_what_they_do_in_fit(self, class_weight):
        settings = {"max_iter": 3, "random_state": 0, "n_jobs": 1, "class_weight": class_weight}
        theirs = brisknet.TabularClassifier(**settings)
        theirs.fit(TABLE[["size", "town"]], TABLE["kind"], TABLE["worth"])
        ours = brisknet.train(
            TABLE, "kind", sample_weight="worth", class_weight=class_weight, **QUICK
        )
        np.testing.assert_array_equal(ours.predict_proba(TABLE), theirs.predict_proba(TABLE))
        assert ours.class_weight == class_weight

    def test_weights_of_a_large_table(self, monkeypatch):
        table = pd.DataFrame({"x": np.zeros(4000), "y": [0, 1] * 2000, "w": [1.0, 3.0] * 2000})
        pl.from_dict(table.to_dict("list")).write_parquet("a.parquet")
        monkeypatch.setenv("BRISKNET_HOLD_MB", "0.01")
        options = {"model": "mlp", "epochs": 20, "learning_rate": 0.03, "schedule": "cosine"}
        for more, share in ({}, 0.75), ({"class_weight": "0=3"}, 0.5):
            model = brisknet.train("a.parquet", "y", sample_weight="w", **options, **more)
            assert model.predict_proba(table[:1])[0, 1] == pytest.approx(share, abs=0.02)

    def test_an_interrupted_run_goes_on(self, monkeypatch):
        from brisknet.training import checkpoint, driver

        options = {"model": "mlp", "output": "a.model", **QUICK, "epochs": 6, "hold_out": 0}
        whole = brisknet.train(TABLE, "kind", **options).predict_proba(TABLE)
        epochs, goes_on = [], driver.Driver.goes_on

        def stopping_once(self, loss):
            epochs.append(loss)
            if len(epochs) == 4:
                raise KeyboardInterrupt
            return goes_on(self, loss)

        monkeypatch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
        monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
        monkeypatch.setattr(driver.Driver, "goes_on", stopping_once)
        with pytest.raises(KeyboardInterrupt):
            brisknet.train(TABLE, "kind", **options)
        resumed = brisknet.train(TABLE, "kind", resume=True, **options)
        np.testing.assert_array_equal(resumed.predict_proba(TABLE), whole)
        assert len(epochs) == 6 + 1

    def test_a_sweep_is_the_commands_and_writes_nothing(self, cli):
        write_table()
        found = brisknet.sweep("a.csv", target="kind", vary={"hidden": [4, (8, 8)]}, **QUICK)
        assert [each.name for each in Path().iterdir()] == ["a.csv"]
        command = f"sweep a.csv --target kind --vary hidden=4/8,8 {flags(QUICK)} --json"
        for ours, theirs in zip(
            found["trials"], json.loads(cli(command).out)["trials"], strict=True
        ):
            assert (ours["options"], ours["accuracy"]) == (theirs["options"], theirs["accuracy"])

    def test_a_parameters_name_is_answered_with_the_options(self):
        with pytest.raises(BrisknetError, match="that one is epochs"):
            brisknet.train(TABLE, "kind", max_iter=3)
        with pytest.raises(BrisknetError, match="a path or a data frame"):
            brisknet.train(TABLE.to_numpy(), "kind")

    def test_only_verbose_prints(self, capsys):
        brisknet.train(TABLE, "kind", **QUICK)
        assert tuple(capsys.readouterr()) == ("", "")
        brisknet.train(TABLE, "kind", verbose=True, **QUICK)
        assert "Target 'kind': classification" in capsys.readouterr().err
