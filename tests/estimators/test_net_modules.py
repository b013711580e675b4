"""How the estimators fit a PyTorch module to the targets, and give it back."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import brisknet
from brisknet import BrisknetError, NetClassifier, NetRegressor

torch = pytest.importorskip("torch")
nn = torch.nn

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((40, 4), np.float32)
TWO, THREE = np.where(X[:, 0] > 0, "up", "down"), X[:, :3].argmax(axis=1)
FEW = {"max_iter": 2, "batch_size": 8, "random_state": 0, "learning_rate_init": 0.01}


def stack(outputs, *ending):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, outputs), *ending)


def outputs_of(module, X):
    return module.eval()(torch.tensor(X)).detach()


@pytest.mark.parametrize(
    ("module", "probability"),
    [
        (stack(1), lambda outputs: outputs.sigmoid()[:, 0]),
        (stack(1, nn.Sigmoid()), lambda outputs: outputs[:, 0]),
        (stack(2, nn.LogSoftmax(1)), lambda outputs: outputs.exp()[:, 1]),
    ],
)
def test_two_classes_have_one_output_or_two(module, probability):
    model = NetClassifier(module, class_weight={"up": 2}, **FEW).fit(X, TWO, X_val=X, y_val=TWO)
    expected = probability(outputs_of(model.to_torch(), X))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-5)
    assert model.validation_scores_[-1] > 0.6


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (NetClassifier(stack(2)), THREE, r"the shape \(2,\), but y has 3 classes"),
        (NetClassifier(stack(3, nn.Sigmoid())), THREE, "ends in sigmoid.*need softmax"),
        (NetRegressor(stack(6, nn.Unflatten(1, (2, 3)))), np.zeros((40, 3, 2)), r"shape \(3, 2\)"),
    ],
)
def test_outputs_that_do_not_suit_the_targets_are_refused(model, y, message):
    with pytest.raises(BrisknetError, match=message):
        model.fit(X, y)


def test_the_module_stays_as_it_is_and_copies_train_on(tmp_path):
    module = stack(3)
    model = NetClassifier(module, **FEW).fit(X, THREE)
    assert torch.equal(outputs_of(module, X), outputs_of(stack(3), X))
    np.testing.assert_allclose(model.transform(X), outputs_of(model.to_torch()[:2], X), atol=1e-5)
    model.save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    copies = [loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(X, THREE)]
    expected = outputs_of(model.partial_fit(X, THREE).to_torch(), X)
    for each in copies:
        assert torch.equal(outputs_of(each.partial_fit(X, THREE).to_torch(module), X), expected)
    with pytest.raises(BrisknetError, match=r"to_torch\(module\)"):
        loaded.to_torch()
    with pytest.raises(BrisknetError, match="loaded without its module"):
        loaded.fit(X, THREE)
    assert len(loaded.set_params(warm_start=True).fit(X, THREE).loss_curve_) == 5


def test_a_warm_start_sees_what_has_been_frozen():
    model = NetRegressor(module := stack(1), warm_start=True, **FEW).fit(X, X[:, 0])
    before = model.to_torch()
    module[0].requires_grad_(False)
    after = model.fit(X, X[:, 0]).to_torch()
    assert torch.equal(after[0].weight, before[0].weight)
    assert not torch.equal(after[2].weight, before[2].weight)


class Scaling(nn.Module):
    def forward(self, pixels):
        return pixels.float() / 255


@pytest.mark.parametrize(
    ("first", "dtype"), [(Scaling(), np.uint8), (nn.Identity(), np.uint8), (nn.Identity(), int)]
)
def test_whole_numbers_train_as_their_values_do(first, dtype):
    images = RANDOM.integers(4, size=(40, 3, 4, 5)).astype(dtype)
    module = nn.Sequential(first, nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(12, 3))
    whole, real = (NetClassifier(module, **FEW).fit(it, THREE) for it in (images, images * 1.0))
    np.testing.assert_allclose(whole.predict_proba(images), real.predict_proba(images), atol=1e-5)
    expected = outputs_of(whole.to_torch(), images.astype(np.float32)).softmax(1)
    np.testing.assert_allclose(whole.predict_proba(torch.tensor(images)), expected, atol=1e-5)


def test_a_loss_of_pytorchs_is_refused():
    with pytest.raises(BrisknetError, match="The loss MSELoss cannot be compiled"):
        NetRegressor(stack(1), loss=nn.MSELoss()).fit(X, X[:, 0])


class Categories(nn.Module):
    """Two columns of floats share one table, with three rows and then four."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 1)
        self.register_buffer("offsets", torch.tensor([0, 3]))

    def forward(self, x):
        return self.table(x[:, 1:3].long() + self.offsets).sum(1) * x[:, :1]


def test_a_token_is_checked_after_the_module_has_computed_it():
    good = np.column_stack([X[:, 0], THREE + 0.5, THREE + 1])
    bad = good + 9 * (np.arange(40) == 30)[:, None] * [0, 0, 1]
    model = NetRegressor(Categories(), **FEW).fit(good, X[:, 0])
    message = rf"X gives {THREE[30] + 13} in row 30 .* from 0 to 6"
    with pytest.raises(BrisknetError, match=message):
        model.predict(bad)
    with pytest.raises(BrisknetError, match=message):
        model.fit(bad, X[:, 0])


def test_a_token_that_is_too_great_in_the_first_row_is_not_blamed_on_its_type():
    with pytest.raises(BrisknetError, match="index out of range"):
        NetRegressor(nn.Embedding(3, 1)).fit(np.full((4, 1), 3), np.ones(4))


def test_labels_that_number_the_outputs_need_not_all_occur():
    y, module = np.array([1, 2, 5])[THREE], stack(7)
    model = NetClassifier(module, solver="sgd", momentum=0, max_iter=1, class_weight="balanced")
    model.fit(X, y, X_val=X[:2], y_val=[0, 6])
    weights = torch.tensor(1 / np.bincount(y, minlength=7).clip(1), dtype=torch.float32)
    expected = nn.functional.cross_entropy(outputs_of(module, X), torch.tensor(y), weights)
    assert model.loss_ == pytest.approx(expected.item(), rel=1e-5)
    assert (model.predict(X) == outputs_of(model.to_torch(), X).argmax(1).numpy()).all()
    assert model.classes_.tolist() == [*range(7)]


def test_tokens_in_images_of_bytes_are_checked():
    images = RANDOM.integers(3, size=(40, 2, 2), dtype=np.uint8)
    model = NetRegressor(nn.Embedding(3, 1), **FEW).fit(images, images)
    with pytest.raises(BrisknetError, match="X gives 3 in row 0"):
        model.predict(np.full_like(images, 3))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, places: torch.nn.functional.one_hot(places, 4).float() * x,
        lambda x, places: x.gather(1, places[:, None]) * x,
        lambda x, places: x[torch.arange(len(x)), places][:, None] * x,
    ],
    ids=["one_hot", "gather", "index"],
)
def test_a_place_out_of_range_is_refused(pick):
    class Picker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(4, 1)

        def forward(self, x):
            return self.head(pick(x[:, 1:], x[:, 0].long()))

    X = np.random.default_rng(0).integers(0, 4, (20, 5)).astype(np.float32)
    model = NetRegressor(Picker(), max_iter=1).fit(X, X[:, 1])
    expected = model.to_torch()(torch.from_numpy(X)).detach().numpy()[:, 0]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)
    X[13, 0] = 4
    with pytest.raises(BrisknetError, match=r"gives 4 in row 13.*from 0 to 3"):
        model.predict(X)
