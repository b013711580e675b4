"""The statements that turn the mean `outputs` into the caller's results, and return."""

from typing import NamedTuple

from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.formats.c import literals
from brisknet.formats.c.formulas import elementwise, statements
from brisknet.formats.c.header import Header, Lines, loop
from brisknet.formats.portable import outputs
from brisknet.formats.portable.tracing import Variable

_OUTPUT = Variable("outputs[i]")


class Results(NamedTuple):
    kind: literals.Real
    name: str
    width: int
    explanation: str
    body: Lines


def decode(header: Header, decoding: Decoding, number: literals.Real) -> Results:
    if isinstance(decoding, Regression):
        traced = outputs.quantities(decoding, Variable("(double)outputs[i]"), header.stored)
        body = elementwise(decoding.width, f"prediction[i] = ({number}){{}};", traced, "double")
        return Results(number, "prediction", decoding.width, "0", [*body, "return 0;"])
    if isinstance(decoding, MultiLabel):
        explanation = f"0 (a label is on if its probability is above {outputs.THRESHOLD})"
        width, body = decoding.width, [*_probabilities(decoding), "return 0;"]
    else:
        explanation = f"the number of the class, which {header.prefix}_label takes"
        width = len(decoding.labels)
        body = _one_of_two(decoding) if outputs.shares_one_output(decoding) else _highest(decoding)
    return Results("float", "probabilities", width, explanation, body)


def _probabilities(decoding: Classes | MultiLabel) -> Lines:
    traced = outputs.probabilities(decoding, _OUTPUT)
    return elementwise(decoding.width, "probabilities[i] = {};", traced)


def _one_of_two(decoding: Classes) -> Lines:
    output = Variable("outputs[0]")
    return [
        *statements("probabilities[1] = {};", outputs.probabilities(decoding, output)),
        "probabilities[0] = 1 - probabilities[1];",
        *statements("return {};", output > outputs.THRESHOLD),
    ]


def _highest(decoding: Classes) -> Lines:
    search = loop(decoding.width, ["if (outputs[i] > outputs[winner]) winner = i;"])
    return [*_probabilities(decoding), "size_t winner = 0;", *search, "return (int)winner;"]
