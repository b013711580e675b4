"""A later table's columns mean what they did in training, or the call says that they do not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import brisknet
from brisknet import BrisknetError, BrisknetWarning
from brisknet.data.column_checks import ColumnChecks, check_columns
from brisknet.data.frames import table_from
from brisknet.data.schema import EncoderOptions, Roles, SchemaInference

ROWS = 300
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "city": RANDOM.choice(["Paris", "New York", "Berlin"], ROWS),
        "zip": RANDOM.choice([f"0213{digit}" for digit in range(10)], ROWS),
        "price": RANDOM.lognormal(3, 1, ROWS),
        "percent": RANDOM.uniform(0, 100, ROWS),
        "degrees": RANDOM.uniform(10, 30, ROWS),
        "count": np.arange(ROWS),
        "clock": 1.7e9 + np.arange(ROWS),
        "day": pd.date_range("2020-01-01", periods=ROWS),
    }
)
SMALL = FRAME[["city", "zip", "percent"]]
RENT = 100.0 * (FRAME.city == "Paris") + 50 * (FRAME.zip == "02134")
SETTINGS = {
    "Tabular": {"n_members": 2, "hidden_layer_sizes": 16, "max_iter": 20, "categorical": "zip"},
    "Cascade": {"max_units": 1, "pool_size": 2, "categorical": "zip"},
}


def encoding_of(frame, targets=None, embeds=True):
    targets = np.random.default_rng(1).normal(size=len(frame)) if targets is None else targets
    roles = Roles(categorical=[each for each in ("zip",) if each in frame])
    inference = SchemaInference(np.c_[targets], False, EncoderOptions(embeds), roles)
    return inference.columns_of(table_from(frame, "training"), named=True)


def check(later, training=FRAME):
    check_columns(encoding_of(training), table_from(later, "later"))


def trained(family):
    if family == "MLP":
        options = {"model": "mlp", "hidden": 16, "epochs": 30, "categorical": "zip", "seed": 0}
        return brisknet.train(SMALL.assign(rent=RENT + 0.5), "rent", learning_rate=0.02, **options)
    return getattr(brisknet, f"{family}Regressor")(**SETTINGS[family], random_state=0).fit(
        SMALL, RENT
    )


@pytest.fixture(scope="module")
def model():
    return trained("Cascade")


def test_case_spaces_and_zeros_do_not_matter(model):
    cities = SMALL.city.str.upper().str.replace(" ", "  ")
    for zips in (SMALL.zip.astype(int), SMALL.zip.astype(float), " 0" + SMALL.zip):
        assert (model.predict(SMALL.assign(city=cities, zip=zips)) == model.predict(SMALL)).all()


@pytest.mark.parametrize(
    ("words", "effects", "categories"),
    [
        (["Paris", "Paris", "paris", "PA RIS", "Rome"], [1, 1, 1, 1, 0], ("Paris", "Rome")),
        (["07x", "07x", "7X", "b"], [1, 1, 1, 0], ("07x", "b")),
        (["AA", "Aa", "aa"], [0, 1, 2], ("AA", "Aa", "aa")),
        (["m", "M", "v", "1.1", "1.10"], [0, 0, 1, 0, 0], ("1.1", "1.10", "M", "m", "v")),
    ],
)
def test_spellings_are_one_category_in_training_unless_they_differ(words, effects, categories):
    targets = np.resize(effects, ROWS) + np.random.default_rng(0).normal(0, 0.3, ROWS)
    (primitive,) = encoding_of(pd.DataFrame({"a": np.resize(words, ROWS)}), targets).primitives
    assert primitive.categories == categories


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"city": "Rome"}, r"'city': the model knows none of its values \('Rome'\).*'Berlin'"),
        ({"city": None}, "'city': all 300 rows are blank"),
        ({"price": "#REF!"}, "'price': all 300 rows are blank"),
        ({"day": pd.NaT}, "'day': all 300 rows are blank"),
        ({"degrees": FRAME.degrees * 100}, "'degrees': it has 10.* where training had 10.*unit"),
        ({"degrees": FRAME.degrees / 100}, "'degrees'.*unit"),
        ({"clock": FRAME.clock * 1000}, "'clock'.*unit"),
    ],
)
def test_a_column_that_is_wholly_wrong_stops_the_call(change, message):
    with pytest.raises(BrisknetError, match=message):
        check(FRAME.assign(**change))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (FRAME[:3].assign(city="Rome"), r"row 1: a category .* 'Rome' \(3 rows\)"),
        (FRAME[:1].assign(price=np.nan), "'price', data row 1: the value is missing"),
        (FRAME[:1].assign(clock=1.7e12), "'clock'.*another unit"),
        (FRAME.assign(price=FRAME.price * 12), "'price'.*another unit"),
        (FRAME.assign(percent=FRAME.percent / 100), "'percent'.*another unit"),
        (FRAME.assign(degrees=FRAME.degrees * 1.8 + 32), "'degrees'.*another unit"),
        (FRAME.assign(day=pd.Timestamp(0)), "'day': it has 1970-01-01, where training had 2020"),
    ],
)
def test_what_is_odd_is_reported(later, message):
    with pytest.warns(BrisknetWarning, match=message):
        check(later)


def test_dates_and_counters_may_run_on():
    day, count = FRAME.day + pd.Timedelta(days=3650), FRAME["count"] + 3 * ROWS
    later = FRAME.assign(day=day, count=count, clock=FRAME.clock + 1e7)
    for rows in (later, later[:1], FRAME[:1], FRAME[FRAME.percent < 30]):
        check(rows)


def test_the_lowest_of_trainings_own_rows_are_in_no_other_unit():
    skewed = np.random.default_rng(0).lognormal(8, 1.5, ROWS)
    training = pd.DataFrame({"income": skewed, "rooms": np.arange(ROWS) % 199 + 2})
    for name in training:
        check(training.nsmallest(10, name), training)


def test_gaps_and_rare_values_that_training_had_stop_nothing():
    shops = [f"shop {each if each % 2 else each % 10}" for each in range(ROWS)]
    training = pd.DataFrame({"shop": shops, "size": np.where(FRAME.percent < 9, np.nan, RENT)})
    later = pd.DataFrame({"shop": [f"new {each}" for each in range(8)], "size": np.nan})
    with pytest.warns(BrisknetWarning, match=r"\(8 rows\)"):
        check(later, training)


def test_pieces_are_judged_together():
    checks = ColumnChecks(encoding_of(SMALL))
    for piece in (SMALL[:20].assign(city="Rome"), SMALL):
        checks.add(table_from(piece, "later"))
    with pytest.warns(BrisknetWarning, match=r"'Rome' \(20 rows\)"):
        checks.conclude()


def test_every_door_checks(model, cli):
    later = SMALL.assign(percent=np.nan, rent=RENT)
    model.save("a.model")
    later.to_csv("later.csv", index=False)
    assert "'percent': all 300 rows" in cli("predict a.model later.csv", status=2).err
    for call in (model.predict, lambda rows: brisknet.evaluate(model, rows, target="rent")):
        with pytest.raises(BrisknetError, match="'percent': all 300 rows"):
            call(later)
    with pytest.warns(BrisknetWarning, match="'Rome'"):
        model.predict(np.array([["Rome", "02134", 3.0]], object))


@pytest.mark.parametrize("family", ["Tabular", "Cascade", "MLP"])
def test_more_training_learns_new_categories_and_gaps(family, tmp_path):
    model, place = trained(family).partial_fit(SMALL, RENT), np.arange(ROWS) % 6
    later = SMALL.assign(
        city=SMALL.city.where(place != 0, "Rome").where(place != 1, None),
        zip=SMALL.zip.where(place != 2, "99999"),
        percent=SMALL.percent.where(place != 3),
    )
    rent = 100.0 * (later.city == "Paris") + 50 * (later.zip == "02134")
    rent += np.array([150, 0, -80, 60, 0, 0])[place]
    if family == "Tabular":
        model.set_params(learning_rate_init=0.01)
    for _ in range(1 if family == "Cascade" else 40):
        model.partial_fit(later, rent)
    model.save(tmp_path / "a.model")
    errors = brisknet.load(tmp_path / "a.model").predict(later) - rent
    assert np.abs(errors.groupby(place).mean()).max() < 8


def test_room_for_a_new_category_changes_no_prediction():
    model = trained("Tabular")
    before, later = model.predict(SMALL), SMALL.assign(city="Rome", zip="9", percent=np.nan)
    model.set_params(warm_start=True, learning_rate_init=1e-12, max_iter=1).fit(later, RENT)
    np.testing.assert_allclose(model.predict(SMALL), before, atol=1e-3)
    assert np.isfinite(model.predict(later[:9])).all()


def test_windows_of_a_table_are_checked_and_learn_a_new_category():
    options = {"window": 3, "hidden": 8, "epochs": 5, "learning_rate": 0.02, "seed": 0}
    model = brisknet.train(
        SMALL[["city", "percent"]].assign(rent=RENT + FRAME.degrees), "rent", **options
    )
    with pytest.raises(BrisknetError, match="'city': the model knows none"):
        model.predict(SMALL.assign(city="Rome"))
    later = SMALL.assign(city=SMALL.city.where(FRAME.degrees > 15, "Rome").replace("Berlin", None))
    rents = 200.0 * (later.city == "Rome").to_numpy()
    model.set_params(warm_start=True, max_iter=150).fit(later, [rents])
    assert model.score(later, [rents]) > 0.95


def test_a_large_file_is_checked_as_a_whole(model, cli, monkeypatch):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.001")
    model.save("a.model")
    pd.concat([SMALL.assign(city="Rome"), SMALL]).to_csv("some.csv", index=False)
    assert "'Rome' (300 rows)" in cli("predict a.model some.csv").err
    pd.concat([SMALL, SMALL]).assign(city="Rome").to_csv("all.csv", index=False)
    assert "knows none" in cli("predict a.model all.csv -o out.csv", status=2).err
    assert not Path("out.csv").exists()


def test_the_clone_of_an_mlp_that_read_a_table_reads_one():
    model = trained("MLP")
    twin = clone(clone(model)).fit(SMALL, 1e6 + RENT)
    assert twin.score(SMALL, 1e6 + RENT) > 0.9
    assert twin._fitted.model.encoding == model._fitted.model.encoding
