"""From a model to an ONNX file that predicts from raw columns or pixels."""

import json

import numpy as np
from onnx import helper

from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.errors import BrisknetError
from brisknet.formats.onnx import encoding, network
from brisknet.formats.onnx.graph import Graph
from brisknet.formats.portable import outputs
from brisknet.formats.portable.inputs import Inputs, inputs_for, utf8
from brisknet.formats.portable.tracing import Variable
from brisknet.model.model import Model

_IR_VERSION = 8
_MOST_BYTES = 2**31 - 1
"""Protocol Buffers hold no more."""
_LABEL, _PROBABILITIES, _PREDICTION = "label", "probabilities", "prediction"


def to_bytes(model: Model) -> bytes:
    _check_size(4 * sum(member.topology.connections() for member in model.members))
    inputs, decoding = inputs_for(model.encoding), model.decoding
    results = [_PREDICTION] if isinstance(decoding, Regression) else [_LABEL, _PROBABILITIES]
    names = encoding.input_names(inputs, results)
    graph = Graph(reserved={*names, *results})
    mean = _mean(graph, model, encoding.encoded(graph, inputs, names))
    if isinstance(decoding, Regression):
        _quantities(graph, decoding, mean, encoding.number_type(inputs))
    elif isinstance(decoding, MultiLabel):
        _flags(graph, decoding, mean)
    else:
        _classes(graph, decoding, mean)
    file = graph.model
    file.ir_version, file.producer_name, file.graph.name = _IR_VERSION, "brisknet", "brisknet"
    helper.set_model_props(file, _metadata(inputs, decoding))
    _check_size(sum(each.ByteSize() for each in (*file.graph.initializer, *file.graph.node)))
    content: bytes = file.SerializeToString()
    return content


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise BrisknetError(
            f"the model takes {size / 2**30:.1f} GB, and an ONNX file holds 2 GB at most. "
            "Train it with smaller layers or fewer members."
        )


def _mean(graph: Graph, model: Model, inputs: str) -> Variable:
    members = [network.outputs(graph, member, inputs) for member in model.members]
    return Variable(members[0] if len(members) == 1 else graph.node("Mean", *members))


def _quantities(graph: Graph, decoding: Regression, mean: Variable, dtype: type) -> None:
    values = mean.name
    if decoding.rescales or dtype is np.float64:
        widened = Variable(graph.cast(values, np.float64))
        values = graph.formula(outputs.quantities(decoding, widened, graph.stored), np.float64)
        values = values if dtype is np.float64 else graph.cast(values, dtype)
    if decoding.width == 1:
        graph.output(_PREDICTION, graph.columns(values, 1, 0), dtype, [])
    else:
        graph.output(_PREDICTION, values, dtype, [decoding.width])


def _flags(graph: Graph, decoding: MultiLabel, mean: Variable) -> None:
    probabilities = graph.formula(outputs.probabilities(decoding, mean))
    graph.output(_LABEL, _above_threshold(graph, mean), np.int64, [decoding.width])
    graph.output(_PROBABILITIES, probabilities, np.float32, [decoding.width])


def _classes(graph: Graph, decoding: Classes, mean: Variable) -> None:
    shares, labels = outputs.probabilities(decoding, mean), outputs.plain_labels(decoding)
    if outputs.shares_one_output(decoding):
        winners = graph.columns(_above_threshold(graph, mean), 1, 0)
        probabilities = graph.side_by_side([graph.formula(1 - shares), graph.formula(shares)])
    else:
        winners = graph.node("ArgMax", mean.name, axis=1, keepdims=0)
        probabilities = graph.formula(shares)
    if labels.dtype == object:
        labels = np.array([utf8(each) for each in labels], object)
    graph.output(_LABEL, graph.node("Gather", graph.constant(labels), winners), labels.dtype, [])
    graph.output(_PROBABILITIES, probabilities, np.float32, [len(labels)])


def _above_threshold(graph: Graph, mean: Variable) -> str:
    return graph.cast(graph.formula(mean > outputs.THRESHOLD), np.int64)


def _metadata(inputs: Inputs, decoding: Decoding) -> dict[str, str]:
    """What the shapes of the tensors cannot say: which column is which."""
    lists = {
        "columns": [each.name for each in inputs.columns],
        "classes": outputs.plain_labels(decoding).tolist() if isinstance(decoding, Classes) else [],
        "targets": list(decoding.names),
    }
    return {key: json.dumps(values) for key, values in lists.items() if values}
