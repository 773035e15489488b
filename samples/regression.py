"""MCBN for regression as in Teye et al. 2018: two hidden layers of 50 with BatchNorm, on tables.

python samples/regression.py TABLE.csv [TABLE.csv ...] [--splits 5]

Each table has a header, and its last column is the target. Every split is 60% training, 20% held out and 20% test.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import lrx

BATCH = 32
STEPS = 3000


def train(rows):
    scaled = torch.from_numpy((rows - rows.mean(axis=0)) / np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)).float()
    x = scaled[:, :-1]
    y = scaled[:, -1:]
    hidden = [layer for inputs in (x.shape[1], 50) for layer in (nn.Linear(inputs, 50), nn.BatchNorm1d(50), nn.ReLU())]
    net = nn.Sequential(*hidden, nn.Linear(50, 1))
    optimiser = torch.optim.Adam(net.parameters(), weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randperm(len(x))[:BATCH]
        optimiser.zero_grad()
        nn.functional.mse_loss(net(x[batch]), y[batch]).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


def one_split(table, seed, folder, batch_size):
    """The scores of MCBN and of constant uncertainty."""
    header = table.read_text().splitlines()[0]
    rows = np.loadtxt(table, delimiter=",", skiprows=1)
    torch.manual_seed(seed)
    cuts = [int(share * len(rows)) for share in (0.6, 0.8)]
    parts = np.split(np.random.default_rng(seed).permutation(rows), cuts)
    training, holdout, test = files = [folder / f"{name}.csv" for name in ("train", "holdout", "test")]
    for file, part in zip(files, parts, strict=True):
        np.savetxt(file, part, delimiter=",", header=header, comments="")
    model = lrx.export(
        train(parts[0]), folder / "model.onnx", standardize=training, target=header.split(",")[-1]
    ).output
    stats = lrx.record(model, training, folder / "stats.npz", batch_size=batch_size, holdout=holdout, seed=seed).output
    quality = lrx.sample(model, test, stats=stats, passes=128).quality
    return [[each.rmse, each.pll, each.crps, *each.coverage.values()] for each in quality]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=BATCH, help="for recording")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"| data | uncertainty | RMSE | PLL | CRPS | in 50% | in 90% | in 95% |\n{'|---' * 8}|")
    for table in arguments.tables:
        with tempfile.TemporaryDirectory() as folder:
            scores = np.mean(
                [one_split(table, seed, Path(folder), arguments.batch_size) for seed in range(arguments.splits)], axis=0
            )
        for name, row in zip(("MCBN", "constant"), scores, strict=True):
            cells = [*(f"{value:.2f}" for value in row[:3]), *(f"{value:.0f}" for value in row[3:])]
            print(f"| {table.stem} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
