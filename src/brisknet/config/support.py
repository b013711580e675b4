"""What each parallel plan, export and pruning cannot take, in one table.

The refusals and docs/reference/support.md both come from it. Every device and ONNX take every
primitive of a graph, so no row names one.
"""

from collections.abc import Collection
from typing import NamedTuple

from brisknet.errors import BrisknetError

USES = {
    **{
        plan: f"the parallel plan {plan}"
        for plan in ("replicas", "ring", "split", "trials", "ensemble", "chips", "auto")
    },
    ".onnx": "an export to ONNX",
    ".h": "an export to C",
    ".net": "an export to FANN",
    "int8": "an export in int8",
    "prune": "pruning",
}
"""What can be done with a model, and the words with which its refusal begins."""

FEATURES = {
    "mlp": "A perceptron",
    "tabular": "A tabular model",
    "cascade": "A cascade",
    "convnet": "A `ConvNetClassifier`",
    "graph convnet": "`resnet8`, `conv1d` and `dscnn`",
    "winograd": "Pruning in Winograd's domain",
    "net": "A `NetClassifier` or `NetRegressor`",
    "linear": "A perceptron with no hidden layer",
    "forecaster": "A `Forecaster`",
    "forecast": "A model of `Lags`",
    "lbfgs": "The solver `lbfgs`",
    "full batch": "The solvers `quickprop` and `rprop`",
    "max_grad_norm": "`max_grad_norm`",
    "warm_start": "`warm_start`",
    "time_limit": "`time_limit`",
    "quantiles": "Quantiles and intervals",
    "int8": "`--int8`",
    "cuda": "The device `cuda`",
    "other activation": "An activation other than `relu`, `tanh`, `logistic` and `identity`",
    "own activation": "An activation of your own",
}
"""What a model or its settings may have, and what the manual calls it."""


class Limit(NamedTuple):
    """Some uses that take none of some features."""

    uses: tuple[str, ...]
    features: tuple[str, ...]
    reason: str
    """It follows the words of the use."""


_CONVNETS = "convnet", "graph convnet"
LIMITS = (
    Limit(
        ("replicas", "ring", "split", "trials", "ensemble", "chips", "auto"),
        ("forecaster",),
        "does not take a forecaster, whose networks train side by side on one machine's threads",
    ),
    Limit((".h", ".net"), ("forecaster",), "cannot hold a forecaster. Export it to .onnx."),
    Limit(("prune",), ("forecaster",), "does not take a forecaster. Train it with fewer members."),
    Limit(
        ("replicas", "ring", "split", "chips", "auto"),
        ("cuda",),
        "divides one network's training among CPUs, so it does not go with the device cuda. "
        "The plans trials and ensemble do.",
    ),
    Limit(("ring",), ("tabular", *_CONVNETS, "net"), "is for perceptrons and cascades"),
    Limit(
        ("split",),
        ("tabular", "cascade", *_CONVNETS, "net", "linear"),
        "is for perceptrons with hidden layers",
    ),
    Limit(
        ("split",),
        ("other activation", "own activation"),
        "takes only the activations relu, tanh, logistic and identity. The plan ring takes any.",
    ),
    Limit(("ring", "split"), ("lbfgs",), "cannot divide the state of the solver lbfgs"),
    Limit(
        ("ring", "split"),
        ("max_grad_norm",),
        "never holds a whole gradient, so it does not go with max_grad_norm. "
        "The plan replicas does.",
    ),
    Limit(
        ("chips",),
        ("tabular", "cascade", "lbfgs", "full batch"),
        "is for perceptrons and convolutional or other networks, with the solver adam or sgd",
    ),
    Limit(
        ("trials", "ensemble"),
        ("warm_start",),
        "starts from new weights, so it does not go with warm_start",
    ),
    Limit(
        ("replicas", "ring", "split", "trials", "ensemble", "chips", "auto"),
        ("time_limit",),
        "has no one clock, so it does not go with a time limit",
    ),
    Limit((".net",), ("quantiles",), "cannot hold quantiles. Export them to .h or .onnx."),
    Limit((".net",), ("int8",), "holds no int8. Export it to .h or .onnx."),
    Limit(("int8",), ("forecaster",), "cannot hold a forecaster, which scales each window itself"),
    Limit(
        (".h", "int8"),
        ("winograd",),
        "cannot hold filters that were pruned in Winograd's domain. Prune them in space, or export "
        "them to .onnx as they are.",
    ),
    Limit((".net",), _CONVNETS, "cannot hold convolutions. Export it to .h or .onnx."),
    Limit(
        (".net",),
        ("net",),
        "cannot hold the network of a NetClassifier or a NetRegressor. Export it to .h or .onnx.",
    ),
    Limit(
        (".net",),
        ("forecast",),
        "cannot rescale a series or hold its level in full, as a forecast needs. "
        "Export it to .h or .onnx.",
    ),
    Limit((".net",), ("own activation",), "cannot hold an activation of your own"),
    Limit(
        ("prune",),
        ("cascade",),
        "retrains a model, and a cascade cannot be retrained once it has grown. It drops "
        "connections as it grows: raise its alpha to have it drop more.",
    ),
    Limit(
        ("prune",),
        ("graph convnet",),
        "takes plain chains of convolutions, such as lenet5 and small_vgg. To make this model "
        "smaller, give it fewer filters, or export it in int8.",
    ),
    Limit(
        ("prune",),
        ("net",),
        "is for perceptrons, tabular models and a ConvNetClassifier, not for a NetClassifier or a "
        "NetRegressor",
    ),
)


def reason_against(use: str, features: Collection[str]) -> str | None:
    """Say why a use cannot take a model with these features, or give None if it can."""
    limits = (each for each in LIMITS if use in each.uses and set(features) & set(each.features))
    return next((each.reason for each in limits), None)


def require_support(use: str, features: Collection[str]) -> None:
    if reason := reason_against(use, features):
        raise BrisknetError(f"{USES[use]} {reason}")
