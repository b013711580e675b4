"""`predict` on one row against scikit-learn, and on a million against ONNX Runtime."""

import copy
import os
import warnings

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from sklearn import neural_network

import brisknet
from benchmarks import cases, timing

ROWS = 1_000_000
NETS = [(16, 64, 64, 26), (54, 256, 256, 7), (128, 20, 1), (153, 200, 61), (784, 256, 10)]


def twins(sizes):
    """A fitted model of ours, and one of scikit-learn's with the same weights."""
    x, y = cases.Case(sizes, 200, 1000).data()
    ours, theirs = (
        home.MLPRegressor(hidden_layer_sizes=sizes[1:-1], max_iter=1).fit(x, y.squeeze())
        for home in (brisknet, neural_network)
    )
    twin = copy.deepcopy(ours)  # a model whose `coefs_` are out checks them for edits on every call
    theirs.coefs_, theirs.intercepts_ = list(twin.coefs_), list(twin.intercepts_)
    return ours, theirs


def onnx_predictor(model):
    nodes, constants, values = [], [], "x"
    for number, arrays in enumerate(zip(model.coefs_, model.intercepts_)):
        names = [f"weights{number}", f"bias{number}"]
        constants += map(numpy_helper.from_array, arrays, names)
        if number:
            nodes.append(helper.make_node("Relu", [values], [values := f"values{number}"]))
        nodes.append(helper.make_node("Gemm", [values, *names], [values := f"sums{number}"]))
    x, y = (
        helper.make_tensor_value_info(each, TensorProto.FLOAT, [None, None])
        for each in ("x", values)
    )
    graph = helper.make_graph(nodes, "net", [x], [y], constants)
    proto = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return lambda rows: session.run(None, {"x": rows})[0]


def in_parts(predict, x, rows=4096):
    """Keeps ONNX Runtime's activations in cache, as a careful user would."""
    return np.concatenate([predict(x[first : first + rows]) for first in range(0, len(x), rows)])


def measure(sizes):
    ours, theirs = twins(sizes)
    x, onnx = (
        np.random.default_rng(0).standard_normal((ROWS, sizes[0]), np.float32),
        onnx_predictor(theirs),
    )
    np.testing.assert_allclose(ours.predict(x[:1]), theirs.predict(x[:1]), atol=1e-4)
    np.testing.assert_allclose(ours.predict(x)[-999:], onnx(x[-999:]).squeeze(), atol=1e-4)
    jobs = {each: timing.repeated(1000, each.predict, x[:1]) for each in (ours, theirs)}
    one = timing.interleaved(jobs, 9)
    jobs = {
        "ours": lambda: ours.predict(x),
        "whole": lambda: onnx(x),
        "parts": lambda: in_parts(onnx, x),
    }
    many = timing.interleaved(jobs, 5)
    return (
        f"{1000 * one[ours]:.1f} µs",
        f"{one[theirs] / one[ours]:.1f}x",
        f"{many['ours']:.2f} s",
        f"{min(many['whole'], many['parts']) / many['ours']:.2f}x",
    )


def main():
    warnings.simplefilter("ignore")
    timing.print_header("net", "one row", "over scikit-learn", "1M rows", "over ONNX Runtime")
    for sizes in NETS:
        timing.print_row("-".join(map(str, sizes)), *measure(sizes))


if __name__ == "__main__":
    main()
