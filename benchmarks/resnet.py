"""resnet8 on the CIFAR-10 subset, beside the same network and recipe in PyTorch.

    python -m benchmarks.resnet FOLDER [--epochs 15] [--seeds 1]

The recipe is the default one, with flips and crops of 4. PyTorch gets its images standardised and
padded before the clock starts, and runs in whichever memory format is faster over a few steps.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import timing
from benchmarks.image_sets import cifar_subset
from brisknet import ConvNetClassifier

BATCH, RATE, DECAY, CROP, WARM_UP = 64, 0.01, 0.1, 4, 0.05
nn = torch.nn


def with_brisknet(data, epochs, seed):
    model = ConvNetClassifier("resnet8", flip=True, crop=CROP, max_iter=epochs, random_state=seed)
    started = time.perf_counter()
    model.fit(data.X, data.y)
    seconds = time.perf_counter() - started
    return model.score(data.X_test, data.y_test), seconds


def normalised(inputs, filters, stride=1):
    return [nn.Conv2d(inputs, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)]


class Block(nn.Module):
    def __init__(self, inputs, filters):
        super().__init__()
        stride = filters // inputs
        first, second = normalised(inputs, filters, stride), normalised(filters, filters)
        self.branch = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.shortcut = nn.Conv2d(inputs, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu_(self.branch(x) + self.shortcut(x))


def with_pytorch(data, epochs, seed, layout):
    torch.manual_seed(seed)
    mean, scale = data.X.mean((0, 1, 2)), data.X.std((0, 1, 2))
    X, X_test = (((each - mean) / scale).astype(np.float32) for each in (data.X, data.X_test))
    padded = np.pad(X, [(0, 0), (CROP, CROP), (CROP, CROP), (0, 0)], "edge")
    crops = np.lib.stride_tricks.sliding_window_view(padded, X.shape[1:], (1, 2, 3))[:, :, :, 0]
    blocks = Block(16, 16), Block(16, 32), Block(32, 64)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    net = nn.Sequential(*normalised(3, 16), nn.ReLU(inplace=True), *blocks, *head).to(
        memory_format=layout
    )
    groups = [
        {
            "params": [it for it in net.parameters() if (it.ndim > 1) == decays],
            "weight_decay": DECAY * decays,
        }
        for decays in (True, False)
    ]
    solver, steps = torch.optim.AdamW(groups, RATE, fused=True), epochs * -(-len(X) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        solver, RATE, steps, pct_start=WARM_UP, cycle_momentum=False
    )
    random, y, started = np.random.default_rng(seed), torch.from_numpy(data.y), time.perf_counter()

    def as_batch(images):
        return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous(memory_format=layout)

    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(BATCH):
            images = crops[rows.numpy(), *random.integers(2 * CROP + 1, size=(2, len(rows)))]
            images[::2] = images[::2, :, ::-1]
            solver.zero_grad()
            nn.functional.cross_entropy(net(as_batch(images)), y[rows]).backward()
            solver.step()
            schedule.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        return np.mean(net.eval()(as_batch(X_test)).argmax(1).numpy() == data.y_test), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    data = cifar_subset(given.folder)
    few = type(data)(*(each[: 10 * BATCH] for each in data))
    layouts = [torch.channels_last, torch.contiguous_format]
    layout = min(layouts * 2, key=lambda each: with_pytorch(few, 1, 0, each)[1])
    with_brisknet(few, 1, 0)
    timing.print_header("seed", "accuracy", "seconds", "PyTorch's", "its seconds", "sooner")
    for seed in range(given.seeds):
        ours = with_brisknet(data, given.epochs, seed)
        theirs = with_pytorch(data, given.epochs, seed, layout)
        cells = (
            it for score, seconds in (ours, theirs) for it in (f"{score:.1%}", f"{seconds:.0f}")
        )
        timing.print_row(seed, *cells, f"{theirs[1] / ours[1]:.2f}x")


if __name__ == "__main__":
    main()
