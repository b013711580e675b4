"""PyTorch's modules in ONNX Runtime, with PyTorch itself as the oracle."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from brisknet import NetClassifier
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Shaped
from brisknet.formats.onnx_export import to_bytes
from brisknet.model.model import Model
from brisknet.model.network import Net

torch = pytest.importorskip("torch")

from torch_modules import shaken  # noqa: E402

from benchmarks.torch_networks import NETWORKS  # noqa: E402
from brisknet.formats.pytorch import imported  # noqa: E402

OPERATORS = {
    "residual": {"Erf": 3, "Exp": 0},
    "conv1d": {"Conv": 3, "Transpose": 0, "Sub": 0},
    "dscnn": {"Conv": 9, "Transpose": 0, "Sub": 0},
    "resnet8": {"Conv": 9, "Transpose": 0, "Sub": 0},
    "gru": {"Scan": 1},
}


def run(file, X):
    onnx.checker.check_model(file, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options).run(None, {"X": X})


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("name", NETWORKS)
def test_an_imported_module_gives_pytorchs_outputs(name):
    torch.manual_seed(0)
    module = shaken(NETWORKS[name].module()).eval()
    X = np.random.default_rng(0).standard_normal((5, *NETWORKS[name].shape), np.float32)
    network, expected = imported(module, X[:2]), module(torch.tensor(X)).detach().numpy()
    encoding = Shaped(X[0].size, shape=X.shape[1:])
    decoding = Regression(expected[0].size, shape=expected.shape[1:])
    content = to_bytes(Model(encoding, (Net(network.graph, network.parameters),), decoding))
    np.testing.assert_allclose(run(content, X)[0], expected, rtol=1e-4, atol=1e-5, strict=True)
    counts = Counter(node.op_type for node in onnx.load_from_string(content).graph.node)
    assert all(counts[each] == count for each, count in OPERATORS.get(name, {}).items()), counts


def test_a_fitted_module_takes_its_channels_first(tmp_path):
    network = NETWORKS["conv1d"]
    X = np.random.default_rng(0).standard_normal((12, *network.shape), np.float32)
    model = NetClassifier(network.module(), max_iter=2, random_state=0).fit(X, list("abcdef") * 2)
    model.export(tmp_path / "a.onnx")
    labels, probabilities = run(tmp_path / "a.onnx", X)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    assert labels.tolist() == model.predict(X).tolist()
