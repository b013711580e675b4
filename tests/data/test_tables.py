"""Raw tables as users have them, through both families of estimators that take one."""

import tracemalloc
from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

import brisknet
from brisknet import BrisknetError, memory
from brisknet.data import date_spellings, dates

ROWS = 400
RANDOM = np.random.default_rng(0)
SIZE, COLOUR = RANDOM.normal(size=ROWS), RANDOM.choice(["red", "green", "blue"], ROWS)
GAPS = RANDOM.random(ROWS) < 0.1
FRAME = pd.DataFrame({"size": SIZE, "colour": COLOUR})
AMOUNT = SIZE + 2 * (COLOUR == "red")
IS_HIGH = AMOUNT > 0.6
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(300 * IS_HIGH + np.arange(ROWS) % 200, "D")
SMALL = {
    "Tabular": {"max_iter": 60, "n_members": 2, "hidden_layer_sizes": 32},
    "Cascade": {"max_units": 2, "pool_size": 4},
}


@pytest.fixture(params=SMALL)
def family(request):
    return request.param


def new(family, task="Classifier", **settings):
    return getattr(brisknet, family + task)(**SMALL[family] | {"random_state": 0} | settings)


def with_gaps(values):
    return np.where(GAPS, None, np.asarray(values, object))


TELLING = {
    "text": (with_gaps(np.where(IS_HIGH, "up", "down")), "categorical"),
    "string type": (pd.array(with_gaps(np.where(IS_HIGH, "up", "down")), "string"), "categorical"),
    "many categories": ([f"c{at % 10}{each}" for at, each in enumerate(IS_HIGH)], "categorical"),
    "declared codes": (pd.Categorical(with_gaps(IS_HIGH * 7)), "categorical"),
    "words and numbers": (np.where(IS_HIGH, "many", np.ones(ROWS, object)), "categorical"),
    "booleans": (pd.array(with_gaps(IS_HIGH), "boolean"), "numeric"),
    "nullable integers": (pd.array(with_gaps(IS_HIGH * 5), "Int64"), "numeric"),
    "decimals": ([Decimal(f"{each:.2f}") for each in AMOUNT], "numeric"),
    "numbers as text": (AMOUNT.astype(str), "numeric"),
    "huge": (AMOUNT * 1e200, "numeric"),
    "tiny": (AMOUNT * 1e-200, "numeric"),
    "outliers": (np.r_[1e30, -1e12, np.inf, AMOUNT[3:]], "numeric"),
    "only whether missing": (np.where(IS_HIGH, np.nan, 0.5), "numeric"),
    "durations": (DAYS - DAYS[0], "numeric"),
    "timestamps": (DAYS.where(~GAPS), "date"),
    "zones": (DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"), "date"),
    "date objects": (with_gaps(DAYS.date), "date"),
    "dates as text": (DAYS.strftime("%d.%m.%Y %H:%M"), "date"),
    "free text": (
        [f"order {at} was {'late' if each else 'fine'} again" for at, each in enumerate(IS_HIGH)],
        "text",
    ),
}


@pytest.mark.parametrize(("cells", "kind"), TELLING.values(), ids=TELLING)
def test_every_kind_of_column_is_learnt_from_and_saved(family, cells, kind, tmp_path):
    table = pd.DataFrame({"column": cells})
    model = new(family).fit(table, IS_HIGH)
    assert model.columns_ == {"column": kind}
    assert model.score(table, IS_HIGH) > 0.9
    model.save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    assert (loaded.predict_proba(table) == model.predict_proba(table)).all()


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(COLOUR).cast(pl.Enum(["red", "green", "blue"])),
        pl.Series(with_gaps(COLOUR).tolist(), dtype=pl.Categorical),
        pl.Series(with_gaps(COLOUR == "red").tolist()),
        pl.Series(COLOUR == "red").cast(pl.Int128),
        pl.Series([date(2020 + int(each == "red"), 1, 1) for each in COLOUR]),
        pl.Series([time(9 * int(each == "red")) for each in COLOUR]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_polars_types(family, column):
    table = pl.DataFrame({"column": column})
    assert new(family).fit(table, COLOUR == "red").score(table, COLOUR == "red") > 0.9


def test_every_container_gives_the_same_model(family):
    frame = FRAME.assign(size=np.where(GAPS, np.nan, SIZE))
    containers = [
        pl.DataFrame({"size": with_gaps(SIZE).tolist(), "colour": COLOUR}),
        frame.convert_dtypes(),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
        frame.to_records(index=False),
        np.ma.masked_array(FRAME.to_numpy(), np.column_stack([GAPS, np.zeros(ROWS, bool)])),
    ]
    expected = new(family).fit(frame, IS_HIGH).predict_proba(frame)
    for each in containers:
        assert (new(family).fit(each, IS_HIGH).predict_proba(each) == expected).all()


def test_useless_columns_are_ignored_and_need_not_come_again(family):
    useless = {
        "empty": np.nan,
        "nothing": None,
        "id": RANDOM.permutation(ROWS),
        "counter": np.arange(ROWS),
        "key": [f"k{each:x}" for each in RANDOM.integers(2**60, size=ROWS)],
        "chatter": [f"note {at} says very little" for at in range(ROWS)],
    }
    model = new(family).fit(FRAME.assign(**useless), IS_HIGH)
    assert [name for name, kind in model.columns_.items() if kind == "ignored"] == list(useless)
    expected = new(family).fit(FRAME, IS_HIGH).predict_proba(FRAME)
    for table in (FRAME, FRAME.assign(empty="a remark")):
        assert (model.predict_proba(table) == expected).all()


def test_constant_columns_count_for_nothing(family):
    model = new(family).fit(FRAME.assign(number=0.5, word="same"), IS_HIGH)
    assert model.score(FRAME.assign(number=1e6, word="same"), IS_HIGH) > 0.95


def test_columns_are_matched_by_name(family):
    model = new(family).fit(FRAME, IS_HIGH)
    shuffled = pl.DataFrame({"extra": [[1]] * ROWS, "COLOUR": COLOUR, " Size": SIZE})
    for table in (shuffled, FRAME[["colour", "size"]], FRAME.to_numpy()):
        assert (model.predict_proba(table) == model.predict_proba(FRAME)).all()
    with pytest.raises(BrisknetError, match=r"no column 'colour'\. Its columns are 'size'"):
        model.predict(FRAME[["size"]])
    mixed = FRAME.set_axis(["size", 7], axis=1)
    assert model.fit(mixed, IS_HIGH).score(mixed[[7, "size"]], IS_HIGH) > 0.95


def test_an_unseen_category_is_a_missing_one(family):
    rows = pd.DataFrame({"size": 0.0, "colour": ["mauve", None, "red"]})
    model = new(family, "Regressor").fit(FRAME, AMOUNT)
    with pytest.warns(brisknet.BrisknetWarning, match="'mauve'|is missing"):
        unseen, missing, red = model.predict(rows)
    assert unseen == missing < red - 0.3


def test_the_reading_of_columns_can_be_overruled(family):
    table = FRAME.assign(code=np.arange(ROWS) % 4, id=np.arange(ROWS))
    model = new(family, drop="size", categorical=[2], numeric=["ID"]).fit(table, IS_HIGH)
    assert list(model.columns_.values()) == ["ignored", "categorical", "categorical", "numeric"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["five", *SIZE[1:].astype(str)], r"row 1: 'five' is not a number.*categorical="),
        (["01/02/2020", "03/04/2020"] * (ROWS // 2), "day or the month first.*Convert"),
        (["soon", *DAYS[1:].strftime("%Y-%m-%d")], "'soon' is not a date.*None"),
    ],
)
def test_advice_to_a_caller_names_no_option_of_the_command_line(cells, message):
    with pytest.raises(BrisknetError, match=message) as refusal:
        new("Cascade").fit(FRAME.assign(odd=cells), IS_HIGH)
    assert "--" not in str(refusal.value)


def test_timestamps_are_parsed_once_and_each_day_of_them_once(monkeypatch):
    parse, parsed = date_spellings._day_seconds, []

    def counting(order, full_year, day):
        parsed.append(day)
        return parse(order, full_year, day)

    moments = pd.date_range("2020-01-13", periods=5000, freq="617s")
    table = pd.DataFrame({"iso": moments.astype(str), "dmy": moments.strftime("%d/%m/%Y %H:%M:%S")})
    monkeypatch.setattr(date_spellings, "_day_seconds", counting)
    monkeypatch.setattr(dates, "holds_dates", lambda column: True)
    new("Cascade", max_units=0).fit(table, moments.hour > 11)
    assert sorted(parsed) == sorted({*moments.strftime("%d/%m/%Y"), *moments.strftime("%Y-%m-%d")})


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-9, 0), (1, 1e10), (1e100, -1e101)])
def test_targets_of_any_scale_give_the_same_fit(family, scale, shift):
    plain, scaled = (
        new(family, "Regressor").fit(FRAME, y).score(FRAME, y)
        for y in (AMOUNT, AMOUNT * scale + shift)
    )
    assert scaled == pytest.approx(plain, abs=0.005)
    assert scaled > 0.95


def test_a_line_through_unscaled_numbers(family):
    x = np.arange(200)[:, None]
    model = getattr(brisknet, f"{family}Regressor")(random_state=0).fit(x, 2 * x[:, 0])
    assert model.score(x, 2 * x[:, 0]) > 0.99


@pytest.mark.parametrize(
    "labels",
    [
        COLOUR,
        pd.Series(COLOUR, dtype="category"),
        pl.Series(COLOUR, dtype=pl.Categorical),
        pd.Series(IS_HIGH, dtype="boolean"),
        pd.Series(IS_HIGH * 10**12 - 5, dtype="Int64"),
        IS_HIGH * 2.0,
        np.datetime64("2020-01-01") + IS_HIGH,
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type_also_in_validation(family, labels):
    model = new(family).fit(FRAME[:300], labels[:300], X_val=FRAME[300:], y_val=labels[300:])
    assert np.mean(model.predict(FRAME) == np.asarray(labels)) > 0.93
    assert max(model.history_["validation_score"]) > 0.9


def test_several_quantities_and_several_labels(family):
    amounts = pd.DataFrame({"large": 1e9 + 1e6 * AMOUNT, "small": 1e-6 * SIZE})
    assert new(family, "Regressor").fit(FRAME, amounts).score(FRAME, amounts) > 0.95
    flags = np.column_stack([IS_HIGH, COLOUR == "blue", SIZE < 0])
    for given in (flags, pl.DataFrame(flags), sparse.csr_array(flags)):
        assert (new(family).fit(FRAME, given).predict(FRAME) == flags).mean() > 0.95


def test_validation_targets_are_matched_by_name(family):
    amounts = pd.DataFrame({"large": 1e6 * AMOUNT, "small": SIZE})
    swapped = amounts[["small", "large"]]
    model = new(family, "Regressor").fit(FRAME, amounts, X_val=FRAME, y_val=swapped)
    assert max(model.history_["validation_score"]) > 0.9


@pytest.mark.parametrize(
    "y", [np.where(GAPS, np.nan, SIZE), np.ma.masked_array(SIZE, GAPS), DAYS.where(~GAPS) - DAYS[0]]
)
def test_a_missing_target_is_refused_with_its_row(y):
    with pytest.raises(BrisknetError, match=f"first at row {GAPS.argmax()} "):
        new("Cascade", "Regressor").fit(FRAME, y)


def test_classes_of_one_row_and_tables_of_three(family):
    labels = np.r_[["lone", "single"], COLOUR[2:]]
    assert len(new(family).fit(FRAME, labels).classes_) == 5
    model = new(family).fit(FRAME[:3], ["a", "b", "a"])
    with pytest.warns(brisknet.BrisknetWarning):  # of all that three rows did not show
        assert model.predict_proba(FRAME).shape == (ROWS, 2)


@pytest.mark.parametrize("name", ["Tabular", "Cascade", "MLP"])
def test_a_sparse_matrix_is_never_made_dense(name):
    rows, columns = 4000, 50_000
    labels = np.arange(rows) % 2
    noise = sparse.random_array((rows, columns), density=1e-4, rng=np.random.default_rng(0))
    matrix = sparse.hstack([noise, 1.0 * labels[:, None], 1.0 - labels[:, None]])
    settings = {"max_iter": 10, "hidden_layer_sizes": 8, "learning_rate_init": 0.01}
    model = getattr(brisknet, f"{name}Classifier")(random_state=0)
    model.set_params(**{"max_units": 0} if name == "Cascade" else settings)
    tracemalloc.start()
    score = model.fit(matrix, labels, X_val=matrix, y_val=labels).score(matrix, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.99
    assert peak < 4 * rows * columns / 6


def test_the_widest_sparse_matrix_takes_no_memory_for_its_empty_columns(family):
    places = np.arange(ROWS), np.where(IS_HIGH, 2**31 - 2, 5)
    matrix = sparse.csr_array((np.ones(ROWS), places), (ROWS, 2**31 - 1))
    tracemalloc.start()
    score = new(family).fit(matrix, IS_HIGH).score(matrix, IS_HIGH)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == 1
    assert peak < 100e6


def test_sparse_and_dense_rows_predict_alike(family):
    matrix = np.column_stack([AMOUNT * IS_HIGH, np.zeros((ROWS, 20))])
    for trained_on in (matrix, sparse.csr_array(matrix)):
        model = new(family).fit(trained_on, IS_HIGH)
        forms = (model.predict_proba(each) for each in (matrix, sparse.csc_matrix(matrix)))
        np.testing.assert_allclose(*forms, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_that_the_first_batch_lacks_is_learnt_from_later_ones(family, form):
    first, later = np.eye(2, 30), np.column_stack([np.zeros((ROWS, 29)), IS_HIGH])
    first[:, -1] = np.nan if form is np.asarray else 0
    model = new(family).partial_fit(form(first), [False, True], classes=[False, True])
    for _ in range(40 if family == "Tabular" else 1):
        model.partial_fit(form(later), IS_HIGH)
    assert model.score(form(later), IS_HIGH) == 1


def test_the_size_of_a_model_does_not_grow_with_the_rows(family, tmp_path):
    features, labels = make_classification(8000, 5, random_state=0)
    sizes = []
    for rows in (2000, 8000):
        new(family, max_iter=5).fit(features[:rows], labels[:rows]).save(tmp_path / "a.model")
        sizes.append((tmp_path / "a.model").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize(
    ("table", "labels", "message"),
    [
        (np.zeros((2, 10_001)), [0, 1], "10,001 columns, more than the 10,000"),
        (np.zeros((20_002, 1)), np.arange(20_002) // 2, "10,001 classes are more than the 10,000"),
        (
            pd.DataFrame({"shop": pd.Categorical(np.arange(200_002) // 2)}),
            np.arange(200_002) % 2,
            "'shop': 100,001 categories are more than the 100,000",
        ),
    ],
    ids=["columns", "classes", "categories"],
)
def test_limits_are_refused_with_the_reason(family, table, labels, message):
    with pytest.raises(BrisknetError, match=message):
        new(family).fit(table, labels)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (brisknet.MLPClassifier((9000, 9000)), np.arange(40_000) % 2, "training a 1-9000-9000-1"),
        (brisknet.CascadeClassifier(), np.arange(40_000) % 10_000, "and 10,000 outputs"),
        (brisknet.CascadeClassifier(), sparse.eye_array(40_000), "y of the shape"),
    ],
)
def test_work_beyond_a_containers_memory_is_refused(model, labels, message, monkeypatch):
    monkeypatch.setattr(memory.cgroups, "most_bytes", lambda: 1_000_000_000)
    with pytest.raises(BrisknetError, match=f"{message}.* GB of memory, and this machine has 1.0"):
        model.fit(np.arange(40_000)[:, None] % 7, labels)
