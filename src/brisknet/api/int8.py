"""Rounding a model to int8 for an export, and measuring what that costs on the user's data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.api.evaluation import examples_for
from brisknet.api.inputs import arrays, windows
from brisknet.api.inputs.images import gathered
from brisknet.api.inputs.sources import DataFile
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.arrays import as_float32
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.data.encoding import Pixels, Windowed, line_of
from brisknet.data.features import Features
from brisknet.data.messages import counted
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.windows import pooled, windows_for
from brisknet.errors import BrisknetError
from brisknet.events import inform, remark
from brisknet.expressions import NUMPY
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.integers import Rounded
from brisknet.model.model import Model
from brisknet.training.rounding import calibrated, fine_tuned, values_of

_MOST_SAMPLES, _MOST_FLOATS, _FLOATS_AT_ONCE = 20_000, 1 << 26, 1 << 21
_TOLERATED = {Classes: 0.005, MultiLabel: 0.005, Regression: 0.02}
"""The most that predictions may differ before there is any fine-tuning."""
_HELD_EVERY, _FEWEST, _FEWEST_TO_TUNE = 4, 10, 40


@dataclass(frozen=True)
class Cases:
    """Rows, images or sequences, each of which gets one prediction and may have an answer."""

    features: NDArray[Any]
    owners: NDArray[np.intp]
    """The number of the case that each sample belongs to, rising. A sequence has many windows."""
    targets: NDArray[Any] | None
    """For each sample, as training takes them."""

    @classmethod
    def of(cls, data: Dataset, model: Model, has_targets: bool = True) -> "Cases":
        """Take all of a data set's cases, or as many as will do, drawn with a fixed seed."""
        encoding, samples = model.encoding, data.samples
        is_pooled = isinstance(encoding, Windowed) and encoding.labelled == "sequence"
        owners = data.spans.owners(samples) if is_pooled and data.spans else samples
        _, owners, sizes = np.unique(owners, return_inverse=True, return_counts=True)
        order = np.random.default_rng(0).permutation(len(sizes))
        most = min(_MOST_SAMPLES * (8 if is_pooled else 1), _MOST_FLOATS // encoding.width)
        chosen = np.isin(owners, order[: np.cumsum(sizes[order]).searchsorted(most) + 1])
        targets = data.targets[samples[chosen]] if has_targets else None
        return cls(
            as_float32(data.matrix(samples[chosen])),
            np.unique(owners[chosen], return_inverse=True)[1],
            targets,
        )

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def firsts(self) -> NDArray[np.intp]:
        return np.unique(self.owners, return_index=True)[1]

    def only(self, samples: NDArray[np.bool_]) -> "Cases":
        targets = None if self.targets is None else self.targets[samples]
        return Cases(self.features[samples], self.owners[samples], targets)


def unlabelled(features: Features) -> Dataset:
    return Dataset.whole(features, np.zeros(0))


def cases_in(file: DataFile, model: Model) -> Cases:
    """Read a file as `evaluate` does, or if it has no answers as `predict` does."""
    try:
        return Cases.of(examples_for(file, model).dataset(model.decoding), model)
    except BrisknetError:
        if file.labels or isinstance(model.encoding, Lagged):
            raise
        data = _without_answers(replace(file, purpose="prediction"), model)
        inform(f"{file.path} has no answers that fit the model, so no accuracy is measured.")
        return Cases.of(data, model, has_targets=False)


def _without_answers(file: DataFile, model: Model) -> Dataset:
    encoding = model.encoding
    if isinstance(encoding, Windowed):
        return windows_for(
            windows.source_for(file, encoding, model.decoding), encoding
        ).unlabelled()
    if isinstance(encoding, Pixels):
        pixels = gathered(file.images_for(encoding), file.path).pixels
        return unlabelled(encoding.rows(pixels, str(file.path)))
    if arrays.takes_arrays(encoding):
        return unlabelled(arrays.samples_in(file, encoding))
    return unlabelled(encoding.encode(file.read_for(encoding, model.decoding)))


class Rounding(NamedTuple):
    """A model's networks in int8, and how their predictions compare with those in float."""

    networks: list[Rounded]
    figures: dict[str, Any]


def rounded(model: Model, cases: Cases, hardware: Hardware) -> Rounding:
    """Round the networks. If too many predictions change, fine-tune them, and keep what is better.

    A quarter of the cases then take no part in that, and those alone give the figures.
    """
    varied = len({each.tobytes() for each in cases.features[:: len(cases.features) // 1000 + 1]})
    if min(len(cases), varied) < _FEWEST:
        raise BrisknetError(
            f"int8 finds the range of each layer's values from data like training's, and needs "
            f"{_FEWEST} different rows, images or signals at the least. A few hundred are better."
        )
    networks = [calibrated(each, cases.features, hardware) for each, _ in model.terms()[0]]
    tolerated = _TOLERATED[type(model.decoding)]
    figures = _compared(model, networks, cases, hardware)
    if figures["difference"] > tolerated and len(cases) >= _FEWEST_TO_TUNE:
        inform(f"{_summary(model, figures)} Fine-tuning with the rounding simulated.")
        is_held = np.random.default_rng(0).permutation(len(cases))[cases.owners] % _HELD_EVERY == 0
        activation, held = model.members[0].topology.output_activation, cases.only(is_held)
        tuned = [fine_tuned(it, activation, cases.features[~is_held], hardware) for it in networks]
        before, after = (_compared(model, each, held, hardware) for each in (networks, tuned))
        if after["distance"] < before["distance"]:
            networks, figures = tuned, after | {"fine_tuned": True}
        else:
            inform("That did no better, and is not used.")
    del figures["distance"]
    inform(_summary(model, figures))
    lost = figures.get("float_accuracy", 0) - figures.get("accuracy", 0)
    if lost > tolerated or figures["difference"] > 4 * tolerated:
        remark(
            "int8 costs this model much. Give it more data like training's, put the inputs on one "
            "scale, or export it in float."
        )
    return Rounding(networks, figures)


def outputs_of(
    model: Model, networks: Sequence[Rounded], features: NDArray[Any], hardware: Hardware
) -> NDArray[np.float32]:
    """Compute the model's outputs with its networks in integers, as its C header does."""
    (terms, activation), total = model.terms(), np.zeros((len(features), model.decoding.width))
    for (network, share), own in zip(terms, networks):
        entering = (
            values_of(own.frozen, [own.entry], features, hardware)[0]
            if own.is_embedded
            else features
        )
        pieces = in_pieces(
            len(features), _FLOATS_AT_ONCE // sum(it.node.size for it in own.steps) + 1
        )
        logits = np.concatenate([own.logits(entering[each]) for each in pieces]) * own.unit
        with np.errstate(over="ignore"):
            total += share * ACTIVATIONS[network.topology.output_activation](NUMPY, logits)
    with np.errstate(over="ignore"):
        outputs = np.asarray(ACTIVATIONS[activation](NUMPY, total), np.float32)
    return outputs + line.at(features) if (line := line_of(model.encoding)) else outputs


def _compared(
    model: Model, networks: Sequence[Rounded], cases: Cases, hardware: Hardware
) -> dict[str, Any]:
    decoding, counts = model.decoding, np.unique(cases.owners, return_counts=True)[1]
    exact = Predictor(model).outputs(cases.features, hardware)
    own = outputs_of(model, networks, cases.features, hardware)
    distance = float(np.square(own - exact).mean())
    if counts.max() > 1:
        exact, own = (np.concatenate([*pooled(decoding, [each], counts)]) for each in (exact, own))
    if isinstance(decoding, Regression):
        difference = np.sqrt(np.square(own - exact).mean(0) / exact.var(0).clip(1e-30)).mean()
    else:
        difference = np.mean(decoding.decode(own) != decoding.decode(exact))
    figures = {
        "rows": len(cases),
        "difference": float(difference),
        "distance": distance,
        "fine_tuned": False,
    }
    if cases.targets is not None:
        targets = cases.targets[cases.firsts]
        score = "r2" if isinstance(decoding, Regression) else "accuracy"
        for name, outputs in (score, own), (f"float_{score}", exact):
            figures[name] = decoding.score(outputs, targets, None)
    return figures


def _summary(model: Model, figures: dict[str, Any]) -> str:
    held = " that took no part in the fine-tuning" * figures["fine_tuned"]
    text = f"On {counted(figures['rows'], 'case')}{held}, "
    if isinstance(model.decoding, Regression):
        text += (
            f"int8 differs from float by {figures['difference']:.2%} of the predictions' spread."
        )
    else:
        text += f"int8 agrees with float for {1 - figures['difference']:.2%}."
    if "accuracy" in figures:
        text += " Its accuracy is {accuracy:.2%}, and float's {float_accuracy:.2%}.".format(
            **figures
        )
    if "r2" in figures:
        text += f" Its R squared is {figures['r2']:.4f}, and float's {figures['float_r2']:.4f}."
    return text
