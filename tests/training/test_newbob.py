"""QuickNet's schedule, against examples worked by hand from its rule."""

import numpy as np
import pytest

from brisknet import MLPClassifier
from brisknet.config.settings import MLPSettings
from brisknet.model.model import History, TrainingState
from brisknet.training.descent import learning_rate
from brisknet.training.driver import Driver, Evaluation, Learner, Observer, Stopping, StopReason


class Scripted(Learner):
    """Its weights are the list of the epochs that went into them."""

    def __init__(self, errors):
        self.errors, self.weights, self.rates = errors, [], []

    def train(self, data, driver):
        settings = MLPSettings(solver="sgd", learning_rate="newbob", learning_rate_init=0.008)
        while not self.rates or driver.goes_on(1.0):
            self.rates.append(learning_rate(settings, driver.state, 0.5))
            self.weights = [*self.weights, len(self.rates)]

    def evaluate(self, data):
        return Evaluation(1.0, 1 - self.errors[len(self.rates) - 1] / 100)

    def monitored_metric(self, loss, validation):
        raise AssertionError("newbob has no use for it")

    def succeeds(self, data):
        return False

    def parameters(self):
        return {"epochs": self.weights}

    def restore(self, parameters):
        self.weights = parameters["epochs"]


@pytest.mark.parametrize(
    ("errors", "halvings", "kept"),
    [
        ([50, 40, 39.6, 38, 37, 36.9], [0, 0, 0, 1, 2, 3], [1, 2, 3, 4, 5, 6]),
        ([50, 40, 45, 39, 39.2], [0, 0, 0, 1, 2], [1, 2, 4]),
        ([50, 49.5, 49, 48.51, 48.01, 48.01], [0, 0, 0, 0, 1, 2], [1, 2, 3, 4, 5, 6]),
        ([99.8, 99.7], [0, 1], [1, 2]),
        ([30, 31, 30.2], [0, 0, 1], [1]),
    ],
    ids=["steady", "harm is undone", "half a point is enough", "from 100", "gain is over the best"],
)
def test_rates_endings_and_weights(errors, halvings, kept):
    learner, stopping = Scripted(errors), Stopping(100, 0, 0, True, newbob=True)
    driver = Driver(learner, stopping, TrainingState(0), History(), Observer())
    assert driver.run([0], [0]) is StopReason.STALLED
    assert learner.rates == [0.008 / 2**each for each in halvings]
    assert learner.weights == kept


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_a_real_fit_follows_the_rule(digits, solver):
    X, y = digits
    rate = 0.05 if solver == "sgd" else 0.003
    model = MLPClassifier(
        solver=solver,
        learning_rate="newbob",
        learning_rate_init=rate,
        batch_size=16,
        random_state=0,
    ).fit(X[:1200], y[:1200], X_val=X[1200:], y_val=y[1200:])
    scores = np.array(model.history_["validation_score"])
    gains = np.diff(np.maximum.accumulate(scores), prepend=0)
    first, second = np.flatnonzero(gains < 0.005)
    assert second == len(scores) - 1
    halvings = (np.arange(len(scores)) - first).clip(0)
    np.testing.assert_allclose(model.history_["learning_rate"], rate / 2.0**halvings)
    assert model.score(X[1200:], y[1200:]) == pytest.approx(scores.max())


def test_it_holds_rows_out_unasked(digits):
    model = MLPClassifier(learning_rate="newbob", batch_size=16, random_state=0).fit(*digits)
    assert 3 <= len(model.history_["validation_score"]) == model.n_iter_ < 30
