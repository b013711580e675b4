"""In prediction, batch normalisation is a scale and a shift that the filters below can take."""

from dataclasses import replace
from itertools import pairwise

from brisknet.model import normalising
from brisknet.model.arithmetic import NUMPY
from brisknet.model.network import Net
from brisknet.model.stages import Convolution, Normalisation


def folded(network: Net) -> Net:
    """The same function, with fewer stages. Zero weights stay zero."""
    topology, parameters = network.topology, dict(network.parameters)
    stages = {stage.name: stage for stage in topology.stages}
    for layer, above in pairwise(topology.stages):
        is_linear = layer.activation == "identity"
        if isinstance(layer, Convolution) and isinstance(above, Normalisation) and is_linear:
            own = {role: parameters.pop(above.parameter(role)) for role in above.shapes()}
            factor = own["scale"] * normalising.sharpness(NUMPY, own["variance"], above.epsilon)
            parameters[layer.weights] = parameters[layer.weights] * factor
            parameters[layer.bias] = (parameters[layer.bias] - own["mean"]) * factor + own["shift"]
            stages[layer.name] = replace(layer, activation=above.activation)
            del stages[above.name]
    return Net(replace(topology, stages=tuple(stages.values())), parameters)
