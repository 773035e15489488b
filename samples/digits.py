"""The whole chain on scikit-learn's handwritten digits, through the real commands. It needs no network.

python samples/digits.py [FOLDER]
"""

import argparse
import shlex
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from sklearn import datasets
from torch import nn

COMMANDS = [
    "lrx export model.pt --input-shape 1,8,8",
    "lrx rewrite --params 0.25 --calib train.npz -o small.onnx",
    "lrx check small.onnx --against model.onnx --data test.npz --max-drop 1",
    "lrx record small.onnx --data train.npz --holdout holdout.npz",
    "lrx sample small.onnx --stats small.stats.npz --data test.npz --ood odd.npz --reject-rate 0.05 --report mcbn.html",
    "lrx bundle small.onnx --stats small.stats.npz --method fast --passes 16 --reject-rate 0.05",
]


def load_digits():
    """The 1,797 images of 8×8 pixels, split at random. `odd` is the test images with their pixels shuffled."""
    digits = datasets.load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x = (digits.images[order, None] / 16).astype(np.float32)
    y = digits.target[order]
    parts = {"train": slice(0, 900), "holdout": slice(900, 1200), "test": slice(1200, None)}
    odd = np.random.default_rng(1).permuted(x[1200:].reshape(-1, 64), axis=1).reshape(-1, 1, 8, 8)
    return {name: (x[rows], y[rows]) for name, rows in parts.items()} | {"odd": (odd, y[1200:])}


def network():
    layers = OrderedDict()
    for index, (inputs, outputs, stride) in enumerate([(1, 32, 1), (32, 64, 2), (64, 64, 1)], start=1):
        layers[f"conv{index}"] = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        layers[f"bn{index}"] = nn.BatchNorm2d(outputs)
        layers[f"relu{index}"] = nn.ReLU()
    layers.update(
        flatten=nn.Flatten(), fc1=nn.Linear(1024, 128), bn4=nn.BatchNorm1d(128), relu4=nn.ReLU(), fc2=nn.Linear(128, 10)
    )
    return nn.Sequential(layers)


def train(x, y, epochs=8):
    torch.manual_seed(0)
    net = network()
    x = torch.from_numpy(x)
    y = torch.from_numpy(y)
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=epochs * (len(x) // 32))
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(32)[: len(x) // 32]:
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    return net.eval()


def prepare(folder):
    """Write what a user would bring: model.pt and the data."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = load_digits()
    torch.save(train(*parts["train"]), folder / "model.pt")
    for name, (x, y) in parts.items():
        np.savez(folder / f"{name}.npz", x=x, y=y)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/digits"))
    folder = parser.parse_args().folder
    print(f"Training a small network in {folder} ...", flush=True)
    prepare(folder)
    for command in COMMANDS:
        print(f"\n$ {command}", flush=True)
        if status := subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder).returncode:
            sys.exit(status)


if __name__ == "__main__":
    main()
