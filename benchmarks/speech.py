"""Spoken digits: one command on the WAV files, beside the same net and recipe in PyTorch.

FOLDER holds the Free Spoken Digit Dataset's recordings, named {digit}_{speaker}_{take}.wav.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import timing
from brisknet.data.sequences.reading import open_sequences

WINDOW, HIDDEN, BATCH, EPOCHS, RATE = 9, 512, 256, 12, 0.005
"""The command's defaults, for PyTorch to follow."""


def with_brisknet(folder, pattern, seed, normalise):
    """The shares of test frames and recordings that are right, and the seconds of training."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "brisknet", "train", folder, "--test", folder / pattern]
        command += ["--seed", str(seed), "--normalise", normalise, "--json"]
        command += ["-o", Path(scratch) / "digits.model"]
        summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return summary["test"]["frame_accuracy"], summary["test"]["accuracy"], summary["seconds"]


def with_pytorch(recordings, pattern, seed, normalise):
    training = {name: each for name, each in recordings.items() if not Path(name).match(pattern)}
    everything = np.concatenate(list(training.values()))
    norms = everything.mean(axis=0), everything.std(axis=0)

    def windows(frames):
        mean, scale = norms if normalise == "file" else (frames.mean(axis=0), frames.std(axis=0))
        rows = sliding_window_view((frames - mean) / scale, WINDOW, axis=0)
        return torch.tensor(rows.reshape(len(rows), -1))

    parts = list(map(windows, training.values()))
    labels = [torch.full((len(each),), int(name[0])) for name, each in zip(training, parts)]
    torch.manual_seed(seed)
    net, seconds = _trained(torch.cat(parts), torch.cat(labels))
    by_frame, by_recording = [], []
    for name in recordings.keys() - training.keys():
        scores = net(windows(recordings[name])).log_softmax(1).detach().numpy()
        by_frame += list(scores.argmax(axis=1) == int(name[0]))
        by_recording.append(scores.sum(axis=0).argmax() == int(name[0]))
    return np.mean(by_frame), np.mean(by_recording), seconds


def _trained(x, y):
    layers = torch.nn.Linear(x.shape[1], HIDDEN), torch.nn.ReLU(True), torch.nn.Linear(HIDDEN, 10)
    net = torch.nn.Sequential(*layers)
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    steps = EPOCHS * -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, steps, pct_start=0.05, cycle_momentum=False
    )
    started = time.perf_counter()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    return net, time.perf_counter() - started


def main(folder):
    recordings = {each.name: each.frames for each in open_sequences(folder, None).read()}
    speakers = sorted({name.split("_")[1] for name in recordings})
    left_out = [(f"*_{each}_*.wav", 0) for each in speakers]
    splits = [
        ("takes 0 to 4", "file", [("*_[0-4].wav", seed) for seed in range(3)]),
        ("a speaker", "file", left_out),
        ("a speaker", "utterance", left_out),
    ]
    timing.print_header("tested on", "normalised by", "", "frames", "recordings", "range", "time")
    for title, normalise, runs in splits:
        results = [
            (with_brisknet(folder, *each, normalise), with_pytorch(recordings, *each, normalise))
            for each in runs
        ]
        for name, own in zip(("brisknet", "PyTorch"), np.transpose(results, (1, 2, 0))):
            frames, whole, seconds = own
            shares = f"{frames.mean():.1%}", f"{whole.mean():.1%}"
            spread = f"{whole.min():.1%} to {whole.max():.1%}"
            timing.print_row(title, normalise, name, *shares, spread, f"{np.median(seconds):.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
