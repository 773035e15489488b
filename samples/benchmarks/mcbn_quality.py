"""How good MCBN's answers are.

python samples/benchmarks/mcbn_quality.py table MODEL.onnx TRAIN TEST    PLL at 1 to 128 passes, as published
python samples/benchmarks/mcbn_quality.py fast MODEL.onnx TRAIN TEST     16 fast passes beside 128 shared ones
python samples/benchmarks/mcbn_quality.py paper CIFAR_FOLDER             `independent` beside the paper's procedure
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.stats import entropy, spearmanr

import lrx

PUBLISHED = {
    "Teye et al.": [-0.36, -0.32, -0.30, -0.29, -0.29, -0.28, -0.28, -0.28, -0.32],
    "mcbn-pytorch": [-0.37, -0.33, -0.30, -0.29, -0.28, -0.27, -0.27, -0.27, -0.33],
}


def markdown(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(arguments, stats):
    common = {"device": arguments.device}
    lrx.record(arguments.model, arguments.train, stats, **common)
    result = lrx.sample(arguments.model, arguments.test, stats=stats, passes=128, limit=arguments.limit, **common)
    ours = [f"{pll:.3f}" for pll in (*(point.pll for point in result.curve), result.quality[1].pll)]
    rows = [
        *([name, *(f"{pll:.2f}" for pll in row)] for name, row in PUBLISHED.items()),
        [f"lrx, {result.inputs:,} images", *ours],
    ]
    markdown(["passes", *(point.passes for point in result.curve), "no sampling"], rows)


def fast(arguments, stats):
    data = arguments.test
    rows = []
    if arguments.skip:
        with np.load(data) as arrays:
            data = arrays["x"][arguments.skip :], arrays["y"][arguments.skip :]
    for seed in range(arguments.seeds):
        common = {"seed": seed, "device": arguments.device}
        lrx.record(arguments.model, arguments.train, stats, **common)
        runs = {}
        seconds = {}
        for key in (("shared", 128), ("fast", 16), ("shared", 16)):
            start = time.perf_counter()
            runs[key] = lrx.sample(
                arguments.model, data, stats=stats, method=key[0], passes=key[1], limit=arguments.limit, **common
            )
            seconds[key] = time.perf_counter() - start
        rows.append([[*closeness(run, runs["shared", 128]), seconds[key]] for key, run in runs.items()])
        print(f"seed {seed}: NLL {[round(run.nll, 4) for run in runs.values()]}", file=sys.stderr)
    header = ["", "NLL", "KL from 128 shared", "Spearman of MI", "mean MI", "mean entropy", "seconds"]
    means = zip(runs, np.mean(rows, axis=0), strict=True)
    markdown(
        header,
        [[f"{passes} {method}", *(f"{x:.4f}" for x in row[:-1]), f"{row[-1]:.0f}"] for (method, passes), row in means],
    )


def closeness(run, whole):
    kl = entropy(whole.arrays["probs"], run.arrays["probs"], axis=1).mean()
    alike = spearmanr(run.arrays["mutual_information"], whole.arrays["mutual_information"])[0]
    return run.nll, kl, alike, run.uncertainty["mutual_information"], run.uncertainty["entropy"]


def paper(arguments, stats):
    """Each input and pass gets a fresh training batch, whose statistics PyTorch computes in training mode."""
    import torch
    from loops import batchnorms, cifar, trained_resnet32

    net = trained_resnet32(arguments.cifar)
    passes = 16
    model = lrx.export(net, stats.with_name("model.onnx"), input_shape=(3, 32, 32)).output
    train = cifar(arguments.cifar / "train.npz", slice(None))[0]
    x, _ = cifar(arguments.cifar / "test.npz", slice(2000, 2000 + (arguments.limit or 150)))
    lrx.record(model, train, stats, raw=True, device=arguments.device)
    options = {"stats": stats, "passes": passes, "method": "independent", "device": arguments.device}
    ours, again = (lrx.sample(model, x, seed=seed, **options).arrays for seed in (0, 1))

    for norm in batchnorms(net).values():
        norm.momentum = 1.0
    rng = np.random.default_rng(0)
    samples = np.empty((len(x), passes, 10))
    with torch.no_grad():
        for index, turn in np.ndindex(len(x), passes):
            net.train()(torch.from_numpy(train[rng.choice(len(train), 32, replace=False)]))
            samples[index, turn] = net.eval()(torch.from_numpy(x[index : index + 1])).softmax(1)
    probs = samples.mean(axis=1)
    theirs = {"probs": probs, "mutual_information": entropy(probs, axis=1) - entropy(samples, axis=2).mean(axis=1)}
    rows = []
    for name, run in (("lrx", ours), ("lrx, another seed", again), ("the paper's procedure", theirs)):
        distance = np.abs(run["probs"] - ours["probs"]).sum(axis=1).mean() / 2
        information = run["mutual_information"]
        rows.append(
            [
                name,
                f"{distance:.4f}",
                f"{spearmanr(information, ours['mutual_information'])[0]:.3f}",
                f"{information.mean():.4f}",
            ]
        )
    markdown([f"{len(x)} images, {passes} passes", "total variation from lrx", "Spearman of MI", "mean MI"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for part in (table, fast, paper):
        own = parts.add_parser(part.__name__)
        own.set_defaults(part=part)
        for name in ("cifar",) if part is paper else ("model", "train", "test"):
            own.add_argument(name, type=Path)
        own.add_argument("--limit", type=int)
        own.add_argument("--device", default="cpu")
        if part is fast:
            own.add_argument("--skip", type=int, default=0, help="leave out the first inputs of an .npz")
            own.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.part(arguments, Path(folder) / "stats.npz")


if __name__ == "__main__":
    main()
