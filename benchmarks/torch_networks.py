"""Six small networks of the kinds that people write in PyTorch, for benchmarks and tests."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn


class ResidualPerceptron(nn.Module):
    """Three residual blocks of LayerNorm, 64-128-64 and GELU."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(32, 64)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))
            for _ in range(3)
        )
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


class TimeConvolutions(nn.Module):
    """Three times Conv1d(32, 5) with batch norm, and the mean over time."""

    def __init__(self):
        super().__init__()
        layers = []
        for channels in (6, 32, 32):
            layers += [nn.Conv1d(channels, 32, 5, padding=2), nn.BatchNorm1d(32), nn.ReLU()]
        self.features, self.head = nn.Sequential(*layers), nn.Linear(32, 6)

    def forward(self, x):
        return self.head(self.features(x).mean(-1))


def ds_cnn():
    """Make MLPerf Tiny's keyword spotter: 64 filters, and four separable blocks."""

    def normalised(convolution):
        return [convolution, nn.BatchNorm2d(64), nn.ReLU()]

    layers = normalised(nn.Conv2d(1, 64, (10, 4), stride=2, padding=(5, 1)))
    for _ in range(4):
        layers += normalised(nn.Conv2d(64, 64, 3, padding=1, groups=64))
        layers += normalised(nn.Conv2d(64, 64, 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))


class Recurrent(nn.Module):
    """GRU(32), read at its last step."""

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(8, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


class Transformer(nn.Module):
    """Two transformer layers of width 32 with 4 heads, and the mean over time."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 32)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(2))
        )
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.layers(self.first(x)).mean(1))


class ResidualBlock(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, filters, 3, stride, padding=1),
            nn.BatchNorm2d(filters),
            nn.ReLU(),
            nn.Conv2d(filters, filters, 3, padding=1),
            nn.BatchNorm2d(filters),
        )
        self.shortcut = nn.Conv2d(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def resnet8():
    """Make MLPerf Tiny's image classifier: three residual blocks of 16, 32 and 64 filters."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        ResidualBlock(16, 16, 1),
        ResidualBlock(16, 32, 2),
        ResidualBlock(32, 64, 2),
        nn.AvgPool2d(8),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


class Network(NamedTuple):
    module: Callable[[], nn.Module]
    shape: tuple[int, ...]
    """The shape of one sample, as the module takes it."""
    batch: int
    classes: int


NETWORKS = {
    "residual": Network(ResidualPerceptron, (32,), 64, 10),
    "conv1d": Network(TimeConvolutions, (6, 128), 32, 6),
    "dscnn": Network(ds_cnn, (1, 49, 10), 64, 12),
    "gru": Network(Recurrent, (50, 8), 32, 4),
    "transformer": Network(Transformer, (16, 8), 64, 4),
    "resnet8": Network(resnet8, (3, 32, 32), 32, 10),
}
