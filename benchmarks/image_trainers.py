"""The same convolutional network and recipe in each library: SGD with momentum, at a constant rate.

Each draws its own first weights, from He's uniform distribution and with biases of zero. The rivals
get their images as standardised floats, in the layout that they train in, before the clock starts.
Every fit gives its accuracy on the test images.
"""

import os
from dataclasses import dataclass

import numpy as np

from benchmarks.image_sets import Split
from brisknet import layers
from brisknet.config.settings import ConvNetSettings
from brisknet.model.stages import Extent
from brisknet.training.architectures import layers_for

PYTORCH_FORMATS = ("channels_last", "contiguous_format")
_MOMENTUM = 0.9


@dataclass(frozen=True)
class Task:
    architecture: str
    data: Split
    epochs: int
    batch: int
    rate: float
    seed: int = 0
    device: str = "cpu"

    @property
    def layers(self):
        return layers_for(ConvNetSettings(self.architecture), Extent(*self.data.X.shape[1:]))

    @property
    def classes(self):
        return int(self.data.y.max()) + 1

    def standardised(self):
        training, test = self.data.X.astype(np.float32), self.data.X_test.astype(np.float32)
        mean, scale = training.mean((0, 1, 2), float), training.std((0, 1, 2), float)
        return [((each - mean) / scale).astype(np.float32) for each in (training, test)]


def brisknet_fit(task, after_epoch):
    from brisknet import ConvNetClassifier

    model = ConvNetClassifier(
        task.architecture,
        solver="sgd",
        learning_rate="constant",
        learning_rate_init=task.rate,
        momentum=_MOMENTUM,
        batch_size=task.batch,
        max_iter=task.epochs,
        random_state=task.seed,
        device=task.device,
    )
    model.fit(task.data.X, task.data.y, callbacks=after_epoch)
    return model.score(task.data.X_test, task.data.y_test)


def in_true_float32(torch):
    """As brisknet is. cuDNN may then time its algorithms, and take the fastest."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def pytorch_fit(task, memory_format, after_epoch, standardised=None):
    import torch

    in_true_float32(torch)
    torch.manual_seed(task.seed)
    layout, y = getattr(torch, memory_format), torch.from_numpy(task.data.y).to(task.device)
    X, X_test = (
        torch.from_numpy(each).to(task.device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        for each in standardised or task.standardised()
    )
    network = torch.nn.Sequential(*_pytorch_layers(task, torch.nn)).to(task.device)
    network(X[:1])  # lazy layers learn their sizes
    *hidden, output = (each for each in network if hasattr(each, "weight"))
    for layer in (*hidden, output):
        torch.nn.init.kaiming_uniform_(
            layer.weight, nonlinearity="linear" if layer is output else "relu"
        )
        torch.nn.init.zeros_(layer.bias)
    network = network.to(memory_format=layout)
    solver = torch.optim.SGD(network.parameters(), task.rate, _MOMENTUM, fused=True)
    for _ in range(task.epochs):
        for cases in torch.randperm(len(X), device=task.device).split(task.batch):
            solver.zero_grad()
            images = X[cases].contiguous(memory_format=layout)
            torch.nn.functional.cross_entropy(network(images), y[cases]).backward()
            solver.step()
        torch.get_device_module(task.device).synchronize()
        after_epoch()
    with torch.no_grad():
        outputs = torch.cat([network.eval()(each) for each in X_test.split(task.batch)])
    return float((outputs.argmax(1).numpy(force=True) == task.data.y_test).mean())


def keras_fit(task, backend, after_epoch):
    """One step a call: with `steps_per_execution`, JAX was over three times slower."""
    os.environ["KERAS_BACKEND"] = backend
    import keras

    keras.utils.set_random_seed(task.seed)
    X, X_test = task.standardised()
    network = keras.Sequential([keras.Input(X.shape[1:]), *_keras_layers(task, keras.layers)])
    network.compile(
        keras.optimizers.SGD(task.rate, _MOMENTUM),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    waiting = keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)
    network.fit(X, task.data.y, task.batch, task.epochs, verbose=0, callbacks=[waiting])
    return float((network.predict(X_test, 256, verbose=0).argmax(1) == task.data.y_test).mean())


def _pytorch_layers(task, nn):
    for layer in task.layers:
        match layer:
            case layers.Conv2D(filters, size, _, padding):
                padding = size // 2 if padding == "same" else padding
                yield from (nn.LazyConv2d(filters, size, padding=padding), nn.ReLU(inplace=True))
            case layers.MaxPool2D(size):
                yield nn.MaxPool2d(size)
            case layers.Dense(units):
                yield from (nn.Flatten(), nn.LazyLinear(units), nn.ReLU(inplace=True))
            case layers.Dropout(rate):
                yield nn.Dropout(rate)
            case _:
                raise NotImplementedError(layer)
    yield nn.LazyLinear(task.classes)


def _keras_layers(task, kinds):
    hidden = {"activation": "relu", "kernel_initializer": "he_uniform"}
    for layer in task.layers:
        match layer:
            case layers.Conv2D(filters, size, _, padding):
                padding = "same" if padding else "valid"
                yield kinds.Conv2D(filters, size, padding=padding, **hidden)
            case layers.MaxPool2D(size):
                yield kinds.MaxPool2D(size)
            case layers.Dense(units):
                yield from (kinds.Flatten(), kinds.Dense(units, **hidden))
            case _:
                raise NotImplementedError(layer)
    yield kinds.Dense(task.classes, kernel_initializer="lecun_uniform")
