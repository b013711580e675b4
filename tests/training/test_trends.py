"""A tabular regression's trend goes on past its training rows, where those show that it holds."""

import numpy as np
import pandas as pd
import pytest

import brisknet
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.frames import table_from
from brisknet.data.primitives import Trend
from brisknet.data.schema import EncoderOptions, SchemaInference
from brisknet.training.job import TrainingJob
from brisknet.training.tabular.trends import with_trends

STEPS, PAST = np.arange(1500), 1100
DAYS = pd.date_range("2020-01-01", periods=len(STEPS))
NOISE = np.random.default_rng(0).normal(0, 5, len(STEPS))


def rise_per_step(columns, amounts):
    """How fast the fitted trends alone rise over the later rows."""
    frame, targets = pd.DataFrame(columns), np.asarray(amounts + NOISE, np.float32)[:PAST, None]
    past = table_from(frame[:PAST], "X")
    encoding = SchemaInference(targets, False, EncoderOptions(embeds=True)).columns_of(past, True)
    assert any(isinstance(each, Trend) for each in encoding.primitives)
    job = TrainingJob(encoding, Regression(1), Dataset.whole(encoding.encode(past), targets))
    line = with_trends(job, are_rates=False).encoding.line
    later = encoding.encode(table_from(frame[PAST:], "X"))
    return np.ptp(line.at(later)) / len(later) if line else 0


@pytest.mark.parametrize(
    ("columns", "amounts", "rise"),
    [
        ({"a": DAYS}, STEPS / 10 + 80 * (DAYS.month == 12), 0.1),
        ({"a": DAYS, "b": STEPS, "c": DAYS.year}, -STEPS, 1),
        ({"a": 1.7e9 + STEPS * 60}, 2 * STEPS, 2),
        ({"a": 1990 + STEPS // 100}, STEPS // 100 * 400, 3),
        ({"a": DAYS}, np.maximum(STEPS - 600, 0), 1),
        ({"a": DAYS}, 0 * STEPS, 0),
        ({"a": DAYS}, 100 * (STEPS > 500), 0),
        ({"a": DAYS}, np.minimum(STEPS, 600), 0),
        ({"a": DAYS}, STEPS / 20 + 99 * np.sin(STEPS / 130), 0),
    ],
    ids=["seasons", "clocks", "unix", "years", "late", "none", "step", "over", "wandering"],
)
def test_only_a_trend_that_holds_goes_on(columns, amounts, rise):
    assert rise_per_step(columns, amounts) == pytest.approx(rise, rel=0.12)


@pytest.mark.parametrize("name", ["record", "S.No", "Sr No.", "...1", "shop_id"])
def test_what_numbers_the_rows_has_no_trend(name):
    frame = pd.DataFrame({name: STEPS // (1 + name.startswith("shop")), "x": NOISE})
    inference = SchemaInference(np.c_[STEPS], False, EncoderOptions(embeds=True))
    primitives = inference.columns_of(table_from(frame, "X"), True).primitives
    assert not any(isinstance(each, Trend) for each in primitives)


def test_a_model_keeps_its_trend_when_saved_and_trained_on(tmp_path):
    rows, sales = pd.DataFrame({"day": DAYS}), 100 + STEPS + NOISE
    model = brisknet.TabularRegressor(
        n_members=1, hidden_layer_sizes=16, max_iter=5, random_state=0
    )
    model.fit(rows[:PAST], sales[:PAST]).save(tmp_path / "a.model")
    assert model.history_["validation_score"][-1] > 0.99
    model = brisknet.load(tmp_path / "a.model")
    assert model.score(rows[PAST:], sales[PAST:]) > 0.99
    with pytest.warns(brisknet.BrisknetWarning, match="row 9: .* trend is not carried"):
        far = model.predict(pd.DataFrame({"day": [*DAYS[:8], pd.Timestamp("2199-12-31")]}))[-1]
    assert far == pytest.approx(100 + 11 * PAST, rel=0.02)
    model.partial_fit(rows[PAST:1200], sales[PAST:1200])
    assert model.score(rows[1200:], sales[1200:]) > 0.98
