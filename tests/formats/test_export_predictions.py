"""ONNX Runtime and compiled C give what `predict` gives, for every kind of model."""

import ctypes
import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import predictions, random_parameters
from scipy import sparse

import brisknet
from brisknet import math as bm
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.column_source import Source
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn, Selected, Unchanged
from brisknet.data.frames import table_from
from brisknet.data.primitives import Coded, Cycle, Missing, OneHot, Squashed, Standardised
from brisknet.expressions import OPERATIONS, terms_of, traced
from brisknet.formats import exporting
from brisknet.model.embedding import Curves, Lookup, Rescaling
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.model import Model
from brisknet.model.network import INPUT, DenseLayer, Net, Topology, perceptron

pytestmark = pytest.mark.sampled(every=3)

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
BRIDGE = """
#include "net.h"
int predict({number} *numbers, const char **texts, {result} *results, float *work) {{
    (void)numbers, (void)texts;
    return work ? net_predict_in({arguments}, work) : net_predict({arguments});
}}
"""
C_TYPES = {
    "const char *": ctypes.c_char_p,
    "long long ": ctypes.c_longlong,
    "double ": ctypes.c_double,
}
REALS = {"float": np.float32, "double": np.float64}
AWKWARD = ['say "hi"', "back\\slash\\", "what??/", "*/ x /*", "two\nlines", "é1 日本", "%s {0} {"]

X = np.random.default_rng(0).standard_normal((120, 5))
THIRDS = np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])
TARGETS = {
    "strings": np.array(["low", "middle", "high"])[THIRDS],
    "integers": np.array([-(2**63), 7, 2**40])[THIRDS],
    "floats": THIRDS * 2.0,
    "booleans": X[:, 0] > 0,
    "two strings": np.where(X[:, 1] > 0, "yes", "no"),
    "flags": (X[:, :3] > 0).astype(int),
    "quantity": 1e9 + 50 * X[:, 0],
    "quantities": X[:, :2] * [1e-3, 200] + [5, -1000],
}


def numbers_in(column):
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)).dt.total_seconds()
    return column.to_numpy(float)


def texts_in(column):
    return [None if pd.isna(cell) else str(cell) for cell in column]


class Onnx:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def run(self, rows):
        results = self.session.run(None, self._feed(rows))
        for result, declared in zip(results, self.session.get_outputs()):
            assert [len(rows), *declared.shape[1:]] == list(result.shape)
        return results

    def _feed(self, rows):
        inputs = self.session.get_inputs()
        columns = self.session.get_modelmeta().custom_metadata_map.get("columns")
        rows = pd.DataFrame(rows).rename(columns=str)
        rows = rows[json.loads(columns)] if columns else rows
        if [each.name for each in inputs] == ["X"]:
            return {"X": rows.to_numpy(REALS[inputs[0].type[7:-1]])}
        return {
            each.name: self._tensor(each.type, column)[:, None]
            for each, (_, column) in zip(inputs, rows.items(), strict=True)
        }

    def _tensor(self, kind, column):
        if kind == "tensor(string)":
            return np.array([text or "" for text in texts_in(column)], object)
        return numbers_in(column)


class C:
    """The header as a library, called a row at a time."""

    def __init__(self, path):
        if not (shutil.which("gcc") and shutil.which("g++")):
            pytest.skip("needs gcc and g++")
        text = path.read_text("ascii")
        self.sizes = {key: int(size) for key, size in re.findall(r"#define NET_(\w+) (\d+)", text)}
        signature = re.search(r"static inline int net_predict\((.*)\)", text)[1]
        self.kinds = {name: kind for kind, name in re.findall(r"(\w+) \*(\w+)(?:,|$)", signature)}
        self.lookups = re.findall(r"static inline (.*)net_(\w+)\(int number\)", text)
        self.library = self._compiled(path.with_name("bridge.c"))
        for kind, name in self.lookups:
            getattr(self.library, name).restype = C_TYPES[kind]

    def _compiled(self, bridge):
        number, result = self.kinds.get("numbers", "float"), list(self.kinds.values())[-1]
        arguments = ", ".join([*list(self.kinds)[:-1], "results"])
        lookups = [
            f"{kind}{name}(int n) {{ return net_{name}(n); }}" for kind, name in self.lookups
        ]
        predict = BRIDGE.format(number=number, result=result, arguments=arguments)
        bridge.write_text("\n".join([predict, *lookups, ""]))
        library, stack = bridge.with_suffix(".so"), 4 * self.sizes["WORK"] + 400
        gcc = ["gcc", "-std=c99", "-O2", f"-Wstack-usage={stack}", "-shared", "-fPIC"]
        subprocess.run([*gcc, *STRICT, bridge, "-o", library, "-lm"], check=True)
        subprocess.run(["g++", "-fsyntax-only", *STRICT, bridge], check=True)
        return ctypes.CDLL(str(library))

    def run(self, rows):
        returned, results = map(np.array, zip(*(self.one(*row) for row in self._rows(rows))))
        if hasattr(self.library, "label"):
            return [np.array([self._look_up("label", each) for each in returned]), results]
        assert not returned.any()
        if "probabilities" in self.kinds:
            return [(results > 0.5).astype(int), results]
        return [results[:, 0] if results.shape[1] == 1 else results]

    def one(self, numbers, texts=()):
        """Both functions must agree, and neither may write beyond the sizes that are stated."""
        numbers = np.array(numbers, REALS[self.kinds.get("numbers", "float")])
        encoded = [None if each is None else each.encode() for each in texts]
        texts = (ctypes.c_char_p * len(texts))(*encoded)
        results = np.full((2, self.sizes["OUTPUTS"] + 1), 7, REALS[list(self.kinds.values())[-1]])
        work = np.full(self.sizes["WORK"] + 8, np.nan, np.float32)
        returned = self.library.predict(numbers.ctypes, texts, results[0].ctypes, None)
        assert (
            self.library.predict(numbers.ctypes, texts, results[1].ctypes, work.ctypes) == returned
        )
        assert np.isnan(work[-8:]).all() and results[0, -1] == 7
        np.testing.assert_array_equal(*results)
        return returned, results[0, :-1]

    def _rows(self, rows):
        rows = pd.DataFrame(rows).rename(columns=str)
        number_names = (
            self._names("number_name", "NUMBERS") or rows.columns[: self.sizes["NUMBERS"]]
        )
        numbers = [numbers_in(rows[name]) for name in number_names]
        texts = [texts_in(rows[name]) for name in self._names("text_name", "TEXTS")]
        return [([n[at] for n in numbers], [t[at] for t in texts]) for at in range(len(rows))]

    def _names(self, function, size):
        count = self.sizes[size] if hasattr(self.library, function) else 0
        return [self._look_up(function, place) for place in range(count)]

    def _look_up(self, function, number):
        found = getattr(self.library, function)(int(number))
        return found.decode() if isinstance(found, bytes) else found


@pytest.fixture
def exported(tmp_path):
    """Of a model or an estimator: both exports, ready to run."""

    def export(model):
        paths = tmp_path / "net.onnx", tmp_path / "net.h"
        for path in paths:
            exporting.write(path, model) if isinstance(model, Model) else model.export(path)
        return Onnx(paths[0]), C(paths[1])

    return export


QUANTILES = """
#include "net.h"
int quantiles(double *numbers, const char **texts, double *results) {
    return net_quantiles(numbers, texts, results);
}
"""


def assert_close(actual, expected):
    """To within a share of each output's spread, which a large offset cannot inflate."""
    assert actual.shape == expected.shape
    spread = np.ptp(expected, axis=0)
    assert spread.all(), "an output that never varies would prove little"
    np.testing.assert_allclose((actual - expected) / spread, 0, atol=1e-4)


def assert_like_estimator(exports, estimator, rows):
    for export in exports:
        results = export.run(rows)
        if hasattr(estimator, "predict_proba"):
            assert results[0].tolist() == estimator.predict(rows).tolist()
            assert_close(results[1], estimator.predict_proba(rows))
        else:
            assert_close(results[0], estimator.predict(rows))


def outputs_of(model, rows):
    """From the reference back end, which runs any topology and compiles nothing."""
    features, outputs = model.encoding.encode(table_from(rows, "X")), []
    for member in model.members:
        backend = ReferenceBackend(member.topology)
        backend.load(member.parameters)
        outputs.append(predictions(backend, features))
    return np.mean(outputs, axis=0)


def assert_like_model(exports, model, rows):
    for export in exports:
        assert_close(export.run(rows)[0], model.decoding.decode(outputs_of(model, rows)))


def untrained(encoding, *topologies, decoding=None):
    topologies = topologies or [perceptron([encoding.width, 3], "tanh", "identity")]
    members = [Net(each, random_parameters(each, seed)) for seed, each in enumerate(topologies)]
    return Model(encoding, tuple(members), decoding or Regression(topologies[0].output.units))


def messy_table(seed):
    random, rows = np.random.default_rng(seed), len(X)
    table = pd.DataFrame(
        {
            "id": np.arange(rows),
            "colour": random.choice(["red", "green", "blue", None, f"new{seed}"], rows),
            "size": np.where(random.random(rows) < 0.1, np.nan, X[:, 0]),
            "town": [f"town {number}" for number in random.integers(12 + seed, size=rows)],
            "when": pd.to_datetime(random.integers(1.5e9, 1.7e9, rows), unit="s"),
            "serial": 1e12 + X[:, 1],
            "constant": 1,
            "wild": np.where(np.arange(rows) == seed, 1e30, X[:, 2]),
            "member": X[:, 3] > 0,
        }
    )
    table.loc[::17, "when"] = pd.NaT
    return table


def small(kind, target):
    task = "Regressor" if target.startswith("quantit") else "Classifier"
    settings = {
        "MLP": {"hidden_layer_sizes": (9, 7), "max_iter": 30, "learning_rate_init": 0.02},
        "Tabular": {"hidden_layer_sizes": (12,), "max_iter": 5, "n_members": 2},
        "Cascade": {"max_units": 4, "max_iter": 15, "early_stopping": False},
    }[kind]
    return getattr(brisknet, kind + task)(**settings, random_state=0, n_jobs=1)


@pytest.mark.parametrize("target", ["strings", "integers", "floats", "booleans", "flags"])
def test_perceptron_classifiers(exported, target):
    estimator = small("MLP", target).fit(X, TARGETS[target])
    exports = exported(estimator)
    assert_like_estimator(exports, estimator, X)
    assert exports[0].run(X)[0].dtype.kind == estimator.predict(X).dtype.kind.replace("U", "O")


def test_a_perceptron_with_named_columns(exported):
    rows = pd.DataFrame(X, columns=list("edcba"))
    estimator = small("MLP", "quantity").fit(rows, X[:, 0] * X[:, 1])
    assert_like_estimator(exported(estimator), estimator, rows)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("Tabular", "strings"),
        ("Tabular", "two strings"),
        ("Tabular", "flags"),
        ("Tabular", "quantities"),
        ("Cascade", "strings"),
        ("Cascade", "quantity"),
    ],
)
def test_raw_tables(exported, kind, target):
    estimator = small(kind, target).fit(messy_table(0), TARGETS[target])
    assert {"numeric", "categorical", "date", "ignored"} == set(estimator.columns_.values())
    exports, rows = exported(estimator), messy_table(3)
    with pytest.warns(brisknet.BrisknetWarning, match="does not know"):
        assert_like_estimator(exports, estimator, rows)
    used = [name for name, kind in estimator.columns_.items() if kind != "ignored"]
    assert [each.name for each in exports[0].session.get_inputs()] == used
    for count in (0, 1):
        assert len(exports[0].run(rows[:count])[0]) == count


def test_a_trend_beyond_the_training_rows(exported):
    steps = np.arange(3 * len(X))
    rows = pd.DataFrame(
        {"day": pd.to_datetime(steps * 3, unit="D"), "size": np.resize(X, len(steps))}
    )
    amounts = np.column_stack([steps + 9 * rows["size"], 1000 - 2 * steps])
    estimator = small("Tabular", "quantities").fit(rows[120:240], amounts[120:240])
    assert estimator.score(rows, amounts) > 0.98
    assert_like_estimator(exported(estimator), estimator, rows)


def test_unnamed_columns_keep_their_places(exported):
    rows = np.column_stack([X[:, :2], np.ones(len(X)), X[:, 2:]])
    estimator = small("Tabular", "strings").set_params(drop=[0]).fit(rows, TARGETS["strings"])
    assert_like_estimator(exported(estimator), estimator, rows)


def test_unnamed_columns_with_categories(exported):
    rows = np.column_stack([np.ones(len(X)), THIRDS, X[:, 0]])
    estimator = small("Cascade", "quantity").set_params(drop=[0], categorical=[1])
    estimator.fit(rows, TARGETS["quantity"])
    assert_like_estimator(exported(estimator), estimator, rows)


def test_a_model_of_a_sparse_matrix(exported):
    rows = sparse.random_array((len(X), 60), density=0.03, rng=0, format="csr") * 40
    estimator = small("Tabular", "quantity").fit(rows, TARGETS["quantity"])
    encoding = estimator._fitted.model.encoding
    assert isinstance(encoding, Selected) and encoding.width < 60
    assert_like_estimator(
        exported(estimator), estimator, np.where(X[:, :1] > 1, np.nan, rows.toarray())
    )


def test_a_network_from_fann(exported, tmp_path):
    small("Cascade", "quantities").fit(X, X[:, :2] ** 2).export(tmp_path / "grown.net")
    estimator = brisknet.load(tmp_path / "grown.net")
    assert_like_estimator(exported(estimator), estimator, X)


def test_every_activation_with_and_without_a_limit(exported):
    hidden = [
        DenseLayer(f"{name} {limit}", (INPUT,), 3, name, limit)
        for name in ACTIVATIONS
        for limit in (None, 0.8)
    ]
    sources = tuple(layer.name for layer in reversed(hidden))
    topology = Topology(5, (*hidden, DenseLayer("output", sources, 3 * len(hidden), "identity")))
    model = untrained(Unchanged(5), topology)
    model.members[0].parameters["output.weights"][:] = np.eye(3 * len(hidden))
    assert_like_model(exported(model), model, 3 * X)


def test_activations_of_ones_own_with_every_operation(exported):
    def deep(x):
        for _ in range(600):
            x = abs(x) - 0.01
        return x

    functions = [
        lambda x: (x <= 0.5) * bm.erf(x) + (x == 0) + bm.round(x) * bm.stop_gradient(x),
        lambda x: (1 + x**2) ** 0.3 + 2**x + (2 + bm.cos(x)) ** bm.sin(x),
        lambda x: (x - bm.mean(x)) / bm.sqrt(bm.mean(x**2)) + bm.sum(bm.max(-x)),
        lambda x: bm.log(bm.sigmoid(8 * x)),
        bm.max,
        deep,
    ]
    formulas = [traced(lambda x, own=each: own(x) + 0 * x) for each in functions]
    assert {each.operation for each in terms_of(*formulas, *ACTIVATIONS.values())} >= {*OPERATIONS}
    topologies = [perceptron([5, 3, 3], each, "identity") for each in formulas]
    model = untrained(Unchanged(5), *topologies)
    assert_like_model(exported(model), model, 2 * X)


def test_a_perceptron_fitted_with_an_activation_of_ones_own(exported):
    estimator = brisknet.MLPClassifier(
        (8,), activation=lambda x: x * bm.tanh(bm.softplus(x)), max_iter=20, random_state=0
    ).fit(X, TARGETS["strings"])
    assert_like_estimator(exported(estimator), estimator, X)


def test_members_of_different_shapes_and_every_embedding(exported):
    embeddings = [
        (Curves("curves", 1, 3, 2, 3, 4, 0.5), Rescaling("rescaling", 2, 3)),
        (Lookup("lookup", 4, 3, 2), Curves("waves", 0, 1, 2, 2, 0), Curves("ramps", 1, 2, 1, 0, 2)),
        (),
    ]
    chains = [perceptron([5, units, 2], "tanh", "identity") for units in (4, 30, 6)]
    topologies = [replace(chain, embedding=each) for chain, each in zip(chains, embeddings)]
    model = untrained(Unchanged(5), *topologies, decoding=Regression(2, (1, -3), 2))
    assert_like_model(exported(model), model, 3 * X)


def test_every_encoding_of_numbers_with_marks_and_infinities(exported):
    cells = [-999, -1.5, np.nan, 0, 2, 1e300, -1e300, np.inf, -np.inf, 1.7e9, -998.5]
    sources = [
        Source("a", missing=("-999", "none", "-1.5")),
        Source("b"),
        Source("c", missing=("0",)),
    ]
    primitives = (
        *(Squashed("a", 1, 2), Cycle("c", 7), Missing("a"), Standardised("b", 1, 2, 3)),
        *(Missing("c"), Cycle("a", 86_400), Standardised("a", -1, 5, 6), Squashed("b", 0, 9)),
    )
    model = untrained(ByColumn(tuple(sources), primitives, named=False))
    rows = np.column_stack([np.roll(cells, shift) for shift in range(3)])
    with np.errstate(invalid="ignore"):
        assert_like_model(exported(model), model, rows)


def test_dates_that_were_written_in_digits(exported):
    moments = pd.date_range("1999-12-25", periods=30, freq="9000123s")
    forms = "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%d%m%Y", "%m%d%Y"
    rows = pd.DataFrame({f"date {each}": moments.strftime(each).astype(int) for each in forms})
    rows["date"] = 36_000 + 100.25 * np.arange(len(rows))
    sources = tuple(Source.of(each, "date") for each in table_from(rows, "X").columns.values())
    scaled = tuple(Standardised(each.name, 1e9, 1e8) for each in sources)
    model = untrained(ByColumn(sources, (*scaled, *(Cycle(name, 86_400 * 7) for name in rows))))
    rows.loc[3], rows.loc[4, "date %Y%m%d"] = 0, 1_234_567_890
    assert_like_model(exported(model), model, rows)


SPELLINGS = {
    "-3": ["-3.0", "-3.000", "- 3."],
    "True": ["TRUE", "tRue"],
    "a": [" a\t"],
    "A": ["A "],
    "b c": ["BC", "b\u00a0 C\u3000"],
    "café": ["cafe\u0301", "CAFÉ", "CAFE\u0301"],
    "Straße": ["STRASSE", "strasse"],
    "Οδός": ["ΟΔΌΣ"],
    "02134": ["2134", "2134.0", "0002134.00"],
    "0": ["000", "0.0"],
    "2.50": ["2.5", "02.500"],
    "1.1": [],
    "1.10": [],
    "Na": ["na", "nA"],
    "None": ["NONE"],
    "x" * 5000: ["X" * 5000],
    None: ["abc", "b", "cafe", "21340", "2.5001", "1.100", "x" * 4999, "", " NA", "none", None],
}


def test_categories_in_any_spelling(exported):
    categories = tuple(filter(None, SPELLINGS))
    sources = tuple(Source(name, "categorical", missing=("none",)) for name in ("first", "second"))
    encoding = ByColumn(sources, (Coded("second", categories), OneHot("first", categories)))
    pairs = [(each, known) for known, others in SPELLINGS.items() for each in (known, *others)]
    texts, meant = map(list, zip(*pairs))
    rows = pd.DataFrame({"first": texts, "second": texts[::-1]})
    codes = encoding.encode(table_from(rows, "X"))[::-1, 0].astype(int)
    assert [(None, *categories)[each] for each in codes] == meant
    model = untrained(encoding)
    model.members[0].parameters["output.weights"][0] /= len(categories)
    exports = exported(model)
    assert_like_model(exports, model, rows)
    assert_like_model(exports, model, " \t" + rows + "\r\n")


def test_na_as_a_category(exported):
    source = Source("region", "categorical", keeps_na=True)
    model = untrained(ByColumn((source,), (OneHot("region", ("EU", "NA")),)))
    rows = pd.DataFrame({"region": ["EU", "NA", " na", "N/A"]})
    assert model.encoding.encode(table_from(rows, "X"))[:, 1].tolist() == [0, 1, 1, 0]
    assert_like_model(exported(model), model, rows)


def test_the_users_text_stays_text(exported):
    names = [*AWKWARD, "label", "label_", "probabilities", "X", "_0", "_1", "_7", "int", "y" * 5000]
    rows = pd.DataFrame(
        np.random.default_rng(0).standard_normal((len(X), len(names))), columns=names
    )
    rows["??)"] = labels = np.resize(AWKWARD, len(X))
    estimator = small("Cascade", "strings").fit(rows, labels)
    assert set(estimator.predict(rows)) == set(AWKWARD)
    assert_like_estimator(exported(estimator), estimator, rows)


def test_outputs_that_are_not_probabilities_are_made_so(exported):
    model = untrained(Unchanged(5), decoding=Classes(np.array([3, 4, 5]), 3))
    outputs = outputs_of(model, 3 * X)
    assert (outputs < 0).all(axis=1).any() and ((outputs > 1).sum(axis=1) > 1).any()
    for export in exported(model):
        labels, probabilities = export.run(3 * X)
        assert labels.tolist() == model.decoding.decode(outputs).tolist()
        assert_close(probabilities, model.decoding.probabilities(outputs))


@pytest.mark.parametrize(
    ("encoding", "refused"),
    [(Unchanged(1), np.nan), (ByColumn.scaling((Standardised("0", 1, 2),)), np.inf)],
)
def test_c_refuses_the_numbers_that_predict_refuses(exported, encoding, refused):
    model = untrained(encoding)
    with pytest.raises(ValueError, match=r"missing|infinite"):
        outputs_of(model, np.array([[refused]]))
    header = exported(model)[1]
    assert [header.one([number])[0] for number in (1, refused)] == [0, -1]


@pytest.mark.parametrize(
    "rows, targets, loss", [(1600, 1, "tweedie"), (1600, 2, None), (60, 1, None)]
)
def test_quantiles(tmp_path, rows, targets, loss):
    random, levels = np.random.default_rng(0), [0.05, 0.5, 0.999]
    table = pd.DataFrame(
        {"size": random.normal(size=rows), "kind": random.choice(list("ab"), rows)}
    )
    y = np.exp(table[["size"]].to_numpy() + random.normal(0, 0.5, (rows, targets))).squeeze()
    estimator = brisknet.TabularRegressor(loss=loss, n_members=2, max_iter=5, random_state=0)
    estimator, table = estimator.fit(table, y), table[:50]
    expected = estimator.predict_quantiles(table, levels)
    for name in "net.onnx", "net.h":
        estimator.export(tmp_path / name, quantiles=levels)
    predicted, quantiles = Onnx(tmp_path / "net.onnx").run(table)
    assert_close(predicted, estimator.predict(table))
    assert_close(quantiles, expected)

    header, results = C(tmp_path / "net.h"), np.empty_like(expected)
    assert_close(header.run(table)[0], predicted)
    (source := tmp_path / "quantiles.c").write_text(QUANTILES)
    built = ["gcc", "-shared", "-fPIC", *STRICT, source, "-o", tmp_path / "quantiles.so", "-lm"]
    subprocess.run(built, check=True)
    function = ctypes.CDLL(str(tmp_path / "quantiles.so")).quantiles
    for size, kind, own in zip(table["size"], table["kind"], results):
        texts = (ctypes.c_char_p * 1)(kind.encode())
        assert function(np.array([size]).ctypes, texts, own.ctypes) == 0
    assert_close(results, expected)


@pytest.mark.parametrize("rare", ["a", "z"])
def test_a_threshold(exported, rare):
    y = np.where(X[:, 0] + X[:, 1] > 1, rare, "m")
    estimator = brisknet.TabularClassifier(threshold=0.1, max_iter=3, random_state=0).fit(X, y)
    shares = estimator.predict_proba(X)[:, int(rare == "z")]
    assert ((shares > 0.1) & (shares < 0.5)).any()
    assert ((estimator.predict(X) == rare) == (shares > 0.1)).all()
    assert_like_estimator(exported(estimator), estimator, X)


@pytest.mark.parametrize("size", [13, 40])
def test_a_size_budget_holds_for_the_compiled_header(exported, tmp_path, size):
    table = pd.DataFrame(X).add_prefix("x")
    table = table.assign(
        **{f"c{n}": [f"town {it % n}" for it in range(len(X))] for n in (2, 3, 4, 5, 12)}
    )
    estimator = brisknet.TabularClassifier(max_size=size, max_iter=2, random_state=0)
    assert_like_estimator(exported(estimator.fit(table, THIRDS)), estimator, table)
    subprocess.run(["gcc", "-O2", "-c", "bridge.c"], check=True, cwd=tmp_path)
    listed = subprocess.run(["size", "bridge.o"], check=True, cwd=tmp_path, capture_output=True)
    assert 500 * size < int(listed.stdout.split()[-3]) <= 1000 * size
