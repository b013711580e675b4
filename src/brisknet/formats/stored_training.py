"""What a model file must say for its estimator to predict with it, and to train on."""

from brisknet.config.settings import HIDDEN_ACTIVATIONS
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Pixels
from brisknet.model.losses import LOSSES
from brisknet.model.model import GrowthHistory, History, Model, TrainingState
from brisknet.model.solvers import RULES

_MOMENTS = {moment for rule in RULES.values() for moment in rule.moments}


def check(estimator: str, model: Model, history: History, state: TrainingState) -> None:
    """An estimator of another name is left to whoever opens it, since it may be a newer one."""
    family = estimator.removesuffix("Classifier").removesuffix("Regressor")
    if family in ("MLP", "Tabular", "Cascade", "ConvNet"):
        is_sound = (
            estimator.endswith("Regressor") == isinstance(model.decoding, Regression)
            and (family == "ConvNet") == isinstance(model.encoding, Pixels)
            and (family == "Cascade") == isinstance(history, GrowthHistory)
        )
        if family == "Tabular":
            is_sound &= _has_tabular_activations(model)
            is_sound &= len(state.folds) >= len(model.members)
        if not is_sound:
            raise ValueError(f"it is not a model that a {estimator} can hold")
    if isinstance(history, GrowthHistory) and max(history.validated, default=-1) >= len(
        history.units
    ):
        raise ValueError("its history lacks some of the sizes that it tried")
    _check_moments(model, state, is_by_member=family == "Tabular")


def _has_tabular_activations(model: Model) -> bool:
    """No setting names them, so training on does not compare them with any."""
    outputs = ["identity"] if isinstance(model.decoding, Regression) else LOSSES["log_loss"]
    return all(
        layer.activation in (outputs if layer is each.topology.output else HIDDEN_ACTIVATIONS)
        for each in model.members
        for layer in each.topology.layers
    )


def _check_moments(model: Model, state: TrainingState, is_by_member: bool) -> None:
    shapes = {
        (f"{number}/{name}" if is_by_member else name): each.shape
        for number, member in enumerate(model.members if is_by_member else model.members[:1])
        for name, each in member.parameters.items()
    }
    for name, values in state.moments.items():
        parameter, _, moment = name.rpartition(".")
        if moment not in _MOMENTS or shapes.get(parameter) != values.shape:
            raise ValueError(f"the solver's moment {name!r:.60} fits no parameter")
