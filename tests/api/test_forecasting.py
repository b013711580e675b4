"""A forecaster through its doors: forecasts, scores, backtests, its file, resuming and ONNX."""

import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from series_tables import BRIEF, last_steps, long_table, months, shops
from sklearn.base import clone

import brisknet
from brisknet import BrisknetError, BrisknetWarning, Forecaster, ModelFileError
from brisknet.api import training
from brisknet.api.forecasts.tables import SeriesTable
from brisknet.api.forecasts.training import job_for, read
from brisknet.config.requests import TrainRequest
from brisknet.config.settings import ForecastSettings
from brisknet.events import Listener
from brisknet.formats import model_file
from brisknet.training import checkpoint, families
from brisknet.training.driver import Observer

pytestmark = pytest.mark.sampled(every=3)

KNOWN = ["promotion", "price", "feast"]
OPTIONS = {"members": 2, "epochs": 2, "hidden": 16, "seed": 0}
FLAGS = " ".join(f"--{name} {value}" for name, value in OPTIONS.items())
BANDS = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95"]


@pytest.fixture(scope="module")
def sales():
    """A model with every kind of input and the calendar, its table, and the next 14 days."""
    past, following = last_steps(shops(6, 154)[0], 14)
    model = Forecaster(7, known=KNOWN, numeric="visits", **BRIEF).fit(past)
    assert model.report_["inputs"] == {
        "lags": 105,
        "horizon": 7,
        "seasons": [7],
        "calendar": True,
        "past": ["visits"],
        "known": KNOWN,
        "static": ["region"],
    }
    return model, past, following


@pytest.fixture(scope="module")
def monthly():
    return Forecaster(12, **BRIEF).fit(months())


def test_the_usual_names_need_no_option_and_the_doors_agree(cli, monthly):
    months().to_csv("series.csv", index=False)
    report = json.loads(cli(f"train series.csv {FLAGS} --json").out)
    assert report["validation"]["mase"] == pytest.approx(monthly.report_["validation"]["mase"])
    printed = cli("forecast series.model series.csv").out
    assert printed == cli("forecast series.model").out == cli("predict series.model series.csv").out
    ahead, own = pd.read_csv(io.StringIO(printed), parse_dates=["ds"]), monthly.predict()
    assert list(ahead) == ["unique_id", "ds", *BANDS]
    assert ahead["ds"].tolist() == list(pd.date_range("2024-01-01", periods=12, freq="MS")) * 3
    pd.testing.assert_frame_equal(ahead, own, check_dtype=False, rtol=1e-5)
    pd.testing.assert_frame_equal(brisknet.train(months(), **OPTIONS).predict(), own)


def test_other_names_several_keys_and_text_that_stays_text(cli):
    table = months(2).rename(columns={"ds": "Month", "y": "sales"})
    table = table.assign(shop=table.pop("unique_id").map({"s0": "007", "s1": "=1+1"}), aisle=3)
    table.to_csv("shops.csv", index=False, sep=";", decimal=",")
    assert "give --group shop" in cli("train shops.csv --target sales --horizon 12", 2).err
    cli(f"train shops.csv --target sales --horizon 12 --group shop,aisle --levels 50 {FLAGS}")
    rows = cli("forecast shops.model --plot shops.png --series 007/3").out.splitlines()
    assert rows[0] == "shop,aisle,Month,forecast,lo_50,hi_50"
    assert rows[1].startswith("007,3,2024-01-01,") and rows[13].startswith("'=1+1,3,2024-01-01,")
    assert Path("shops.png").read_bytes().startswith(b"\x89PNG")
    cli("forecast shops.model -o ahead.parquet --levels 99")
    assert pl.read_parquet("ahead.parquet").schema == {
        "shop": pl.String,
        "aisle": pl.Int64,
        "Month": pl.Date,
        **dict.fromkeys(["forecast", "lo_99", "hi_99"], pl.Float64),
    }


def test_a_frame_comes_back_in_its_own_library_types_and_zone(monthly):
    table = months().assign(unique_id=np.repeat([30, 4, 100], 48))
    table["ds"] = table["ds"].dt.tz_localize("Europe/London")
    ahead = monthly.predict(table)
    assert ahead["unique_id"].unique().tolist() == [4, 30, 100]
    assert ahead["ds"][:12].tolist() == list(
        pd.date_range("2024-01-01", periods=12, freq="MS", tz="Europe/London")
    )
    cells = months().to_dict("list")
    own = monthly.predict(pl.DataFrame(cells))
    assert isinstance(own, pl.DataFrame)
    np.testing.assert_array_equal(own["forecast"], monthly.predict()["forecast"])


@pytest.mark.parametrize(
    ("freq", "start", "zone"),
    [
        ("B", "2024-01-01", None),
        ("D", "2024-01-20 02:30", "Europe/Berlin"),
        ("h", "2024-10-24", "+05:00"),
    ],
)
def test_several_series_go_on_over_weekends_and_changes_of_the_clocks(freq, start, zone):
    times = pd.date_range(start, periods=75, freq=freq).tz_localize(
        zone, nonexistent=pd.Timedelta("1h")
    )
    table = months(2, 75).assign(ds=times.append(times))
    past, following = last_steps(table, 7)
    assert Forecaster(7, **BRIEF).fit(past).predict()["ds"].tolist() == following["ds"].tolist()


def test_the_future_may_be_a_table_or_blank_rows_and_its_targets_are_never_read(sales):
    model, past, following = sales
    ahead = model.predict(future=following[["unique_id", "ds", *KNOWN]])
    for other in (
        model.predict(past, following.assign(y=1e9, visits=1e9)),
        model.predict(pd.concat([past, following.assign(y=np.nan)])),
        model.predict(future=pd.concat([past, following])),
    ):
        pd.testing.assert_frame_equal(other, ahead)
    promoted = model.predict(future=following.assign(promotion=1 - following["promotion"]))
    assert not np.isclose(promoted["forecast"], ahead["forecast"]).any()


def test_what_the_future_lacks_is_named(sales, monthly):
    model, _, following = sales
    is_one = (following["unique_id"] == "s2") & (following["ds"] == "2024-05-22")
    for future, message in [
        (None, r"needs 'promotion', 'price', 'feast' for the next 7 steps.*--future"),
        (following[~is_one], "future has no row for unique_id 's2', ds 2024-05-22$"),
        (following[following["unique_id"] != "s1"], "'s1', ds 2024-05-20, nor for 6 other steps"),
        (following.assign(price=following["price"].mask(is_one)), "no value of 'price' for"),
        (following.drop(columns="price"), "future has no column 'price'"),
        (following.drop(columns="ds"), "future has no column 'ds'"),
    ]:
        with pytest.raises(BrisknetError, match=message):
            model.predict(future=future)
    with pytest.raises(BrisknetError, match="takes no future"):
        monthly.predict(future=months())


def scored_by_hand(joined, history, season):
    """MASE and sMAPE by their definitions, for each series."""
    errors = (joined["forecast"] - joined["y"]).abs()
    scales = (
        history.groupby("unique_id")["y"].diff(season).abs().groupby(history["unique_id"]).mean()
    )
    shares = 200 * errors / (joined["forecast"].abs() + joined["y"].abs())
    return errors.groupby(joined["unique_id"]).mean() / scales, shares.groupby(
        joined["unique_id"]
    ).mean()


def test_evaluate_takes_only_the_steps_that_followed(sales, tmp_path):
    model, past, following = sales
    model.save(tmp_path / "sales.model")
    scores = brisknet.evaluate(tmp_path / "sales.model", following)
    first, _ = last_steps(following, 7)
    histories = past, pd.concat([past, first])
    joined = pd.concat(model.predict(each, following) for each in histories).merge(following)
    mase, smape = scored_by_hand(joined, past, 7)
    naive = pd.concat([past, following]).assign(
        forecast=lambda it: it.groupby("unique_id")["y"].shift(7)
    )
    assert scores["rows"] == 84 and scores["series"] == 6
    assert [scores["mase"], scores["smape"]] == pytest.approx([mase.mean(), smape.mean()])
    theirs, _ = scored_by_hand(naive.loc[following.index], past, 7)
    assert scores["baseline"]["mase"] == pytest.approx(theirs.mean())
    inside = joined["y"].between(joined["lo_80"], joined["hi_80"])
    assert scores["coverage_80"] == pytest.approx(100 * inside.mean())
    assert brisknet.evaluate(model, pd.concat([past, following])) == scores
    with pytest.raises(BrisknetError, match=r"training, which ended at .* ds 2024-05-19"):
        brisknet.evaluate(model, past)
    with pytest.raises(BrisknetError, match="none of the series"):
        brisknet.evaluate(model, following.assign(unique_id="x" + following["unique_id"]))


def test_later_steps_count_by_their_months_and_those_after_a_long_gap_get_a_remark(monthly):
    following = last_steps(months(3, 100), 52)[1]
    scores = brisknet.evaluate(monthly, following)
    at_ends = following.assign(ds=following["ds"] + pd.offsets.MonthEnd())
    assert brisknet.evaluate(monthly, at_ends) == scores
    with pytest.warns(BrisknetWarning, match="steps went unscored, since they come long after"):
        brisknet.evaluate(monthly, following[~following["ds"].between("2024-03", "2027-06")])


def test_a_backtest_is_a_fit_that_never_saw_what_followed_its_first_origin(cli):
    table, model = months(3, 66), Forecaster(12, **BRIEF)
    scores = model.backtest(table, origins=2, every=6).set_index("unique_id")
    past, _ = last_steps(table, 18)
    honest = clone(model).fit(past)
    joined = pd.concat(honest.predict(last_steps(table, it)[0]) for it in (18, 12)).merge(table)
    mase, smape = scored_by_hand(joined, past, 12)
    np.testing.assert_allclose(scores[["mase", "smape"]], np.transpose([mase, smape]), rtol=1e-9)
    assert scores["steps"].tolist() == [24] * 3 and not hasattr(model, "report_")
    honest.save("honest.model")
    table.to_csv("series.csv", index=False)
    assert (
        "seasonal naive"
        in cli("backtest honest.model series.csv --origins 2 --every 6 -o by.csv").out
    )
    pd.testing.assert_frame_equal(pd.read_csv("by.csv", index_col=0), scores, rtol=1e-4)
    with pytest.raises(BrisknetError, match="no series long enough"):
        model.backtest(months(2, 15))


def test_held_out_steps_reach_neither_the_weights_nor_the_calendar_of_the_scored_model():
    settings, table = ForecastSettings(7, **BRIEF), shops(6, 140)[0][["unique_id", "ds", "y"]]
    job = job_for(settings, read(settings, SeriesTable.of(table)))
    values = job.panel.values.copy().reshape(6, 140)
    values[:, -17:] = values[:, -18:-35:-1]
    changed = replace(job, panel=replace(job.panel, values=values.reshape(-1, 1)))
    one, other = (families.train(settings, it, Observer())[0].interim for it in (job, changed))
    np.testing.assert_array_equal(one.encoding.cycles[0].effects, other.encoding.cycles[0].effects)
    for name, weights in one.members[0].parameters.items():
        np.testing.assert_array_equal(weights, other.members[0].parameters[name])


def test_it_is_saved_pickled_and_cloned_whole(sales, tmp_path):
    model, _, following = sales
    model.save(tmp_path / "sales.model")
    for copy in brisknet.load(tmp_path / "sales.model"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(
            copy.predict(future=following), model.predict(future=following)
        )
        assert list(clone(copy).known) == KNOWN


def test_its_file_holds_no_name_that_identifies_a_person(cli):
    table = months()
    table["unique_id"] += "@example.com"
    for part, name in zip(last_steps(table, 12), ("past.csv", "next.csv")):
        part.to_csv(name, index=False)
    tested = json.loads(cli(f"train past.csv --test next.csv --json {FLAGS}").out)["test"]
    assert b"example" not in Path("past.model").read_bytes()
    assert json.loads(cli("evaluate past.model next.csv --json").out) == tested
    assert "\ns0@example.com,2023-01-01," in cli("forecast past.model past.csv").out
    assert "identify people" in cli("forecast past.model", 2).err


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("encoding", "seasons", [5]),
        ("encoding", "horizon", 11),
        ("calibration", "by_step", {"kind": "array", "dtype": "<f8", "values": [1.0]}),
        ("histories", "keys", ["one"]),
        ("histories", "labels", [[1, 2, 3]]),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(monthly, tmp_path, part, key, value):
    monthly.save(path := tmp_path / "series.model")
    description, tensors = model_file.taken_apart(model_file.read(path))
    (altered := json.loads(description))[part][key] = value
    model_file._FORMAT.write(path, json.dumps(altered), tensors)
    with pytest.raises(ModelFileError, match="damaged"):
        brisknet.load(path)


@pytest.mark.parametrize(("epoch", "threads"), [(2, 1), (7, 2)])
def test_an_interrupted_fit_resumes_to_the_same_bytes_on_any_threads(
    epoch, threads, tmp_path, monkeypatch
):
    class Interrupting(Listener, Observer):
        def __init__(self, last):
            self.last, self.epochs = last, 0

        def observe(self, settings, job, own):
            return self

        def finished_epoch(self, epoch, loss, validation):
            self.epochs += 1
            if epoch == self.last:
                raise KeyboardInterrupt

    def run(name, last=None, **more):
        options = OPTIONS | {"epochs": 5, "horizon": 12, "output": tmp_path / name} | more
        training.train(TrainRequest.of(options, data=months()), listener := Interrupting(last))
        return listener.epochs, model_file.taken_apart(model_file.read(tmp_path / name))[1]

    monkeypatch.setattr(checkpoint.CheckpointFile, "is_due", lambda self: True)
    epochs, whole = run("whole", threads=1)
    with pytest.raises(KeyboardInterrupt):
        run("broken", epoch, threads=threads)
    rest, resumed = run("broken", resume=True, threads=threads)
    assert rest < epochs == 10 and [each.name for each in tmp_path.glob("*.checkpoint")] == []
    assert {name: it.tobytes() for name, it in resumed.items()} == {
        name: it.tobytes() for name, it in whole.items()
    }


def test_onnx_gives_the_same_from_raw_windows(sales, tmp_path):
    model, past, following = sales
    past = past.assign(y=past["y"].mask(past.index % 11 == 0) + 5e8 * (past["unique_id"] == "s1"))
    past = past[(past["unique_id"] != "s2") | (past["ds"] > "2024-05-01")]
    model.export(tmp_path / "sales.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sales.onnx")
    days, table = pd.date_range(end="2024-05-26", periods=112), pd.concat([past, following])

    def windows(name):
        return table.pivot(index="unique_id", columns="ds", values=name).reindex(columns=days)

    inputs = {name: windows(name).to_numpy(float) for name in ("promotion", "price")}
    inputs |= {name: windows(name).to_numpy(float)[:, :105] for name in ("y", "visits")}
    inputs["feast"] = windows("feast").fillna("").to_numpy(object)
    inputs["region"] = windows("region").to_numpy(object)[:, -1:]
    inputs["time"] = np.tile(days.to_numpy("M8[s]").astype(float), (6, 1))
    ahead = model.predict(past, following)
    sizes = (ahead["hi_80"] - ahead["lo_80"]).to_numpy()
    assert [each.name for each in session.get_outputs()] == BANDS
    for name, values in zip(BANDS, session.run(None, inputs)):
        assert (np.abs(values.ravel() - ahead[name]) < 0.002 * sizes).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train series.csv --horizon 3 --cv 3", "Use backtest"),
        ("train series.csv --horizon 3 --solver sgd", "--solver is for --model"),
        ("train series.csv --horizon 3 --parallel trials", "does not take a forecaster"),
        ("train series.csv --horizon 3 --levels 80,100", "--levels must be from 1 to 99.9"),
        ("train series.csv --horizon 20000", "--horizon must be"),
        ("train series.csv --model forecaster --lags 9999", "5,000 steps at most"),
        ("train series.csv --target y --model mlp --known ds", "--known is for --model forecaster"),
        ("sweep series.csv --horizon 3 --vary members=1/2", "Only train takes a forecaster"),
        ("predict series.model series.csv --keep y", "--keep is not for a forecaster"),
        ("forecast series.model -o ahead.npy", "CSV or Parquet"),
        ("forecast series.model --plot a.png --series s9", "no series 's9'"),
        ("forecast series.model days.csv", "step of 'ds' is 1 day, and the model was trained on"),
        ("forecast series.model series.csv -o series.csv", "series.csv"),
        ("export series.model series.h", "Export it to .onnx"),
    ],
)
def test_refusals(cli, monthly, command, message):
    months().to_csv("series.csv", index=False)
    long_table(np.arange(30.0)[None], freq="D").to_csv("days.csv", index=False)
    monthly.save("series.model")
    assert message in cli(command, 2).err


def test_a_series_that_has_gone_quiet_gets_a_remark(monthly):
    table = months()
    table.loc[37:47, "y"] = np.nan
    with pytest.warns(BrisknetWarning, match="1 series, such as 's0', had no value in the latest"):
        monthly.predict(table)
