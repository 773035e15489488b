"""The other measurements of uncertainty. uncertainty_cifar.py has those of the default bundle.

python samples/benchmarks/uncertainty.py tables TABLE.csv ...              intervals beside MAPIE's
python samples/benchmarks/uncertainty.py plain VIT.onnx TRAIN PHOTOS       --method plain: what it rejects
python samples/benchmarks/uncertainty.py cost MODEL.onnx TRAIN [--method]  a bundle's time with and without novelty
python samples/benchmarks/uncertainty.py int8 MODEL.onnx CIFAR_FOLDER      16 int8 passes beside 128 in PyTorch
python samples/benchmarks/uncertainty.py rate                              the mean reject rate of small held-out sets
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from conformal_baseline import mapie_intervals
from loops import SwappingLoop, cifar, trained_resnet32
from mcbn_quality import markdown
from strange_inputs import digits, noise, photographs

import lrx
from lrx.api.loading import open_model
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.timing import time_in_turns
from lrx.runtime.session import Session

sys.path.append(str(Path(__file__).parents[1]))
from regression import train

SEEDS = (0, 1, 2)
COVERAGES = (0.9, 0.99)
RATE = 0.05


def run(path, x):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})


def table_split(rows, seed, folder):
    """For each coverage: the percentage covered and the mean width, for lrx and then for MAPIE."""
    torch.manual_seed(seed)
    cuts = [int(share * len(rows)) for share in (0.4, 0.75)]  # 0.99 needs over 100 held-out rows
    parts = np.split(np.random.default_rng(seed).permutation(rows), cuts)
    scaled = [((part - parts[0].mean(axis=0)) / parts[0].std(axis=0)).astype(np.float32) for part in parts]
    (x, _), held, (test, y) = ((part[:, :-1].copy(), part[:, -1]) for part in scaled)
    model = lrx.export(train(parts[0]), folder / "model.onnx", task="regression").output
    stats = lrx.record(model, x, folder / "stats.npz", holdout=held, seed=seed).output
    scores = []
    for coverage in COVERAGES:
        bundle = lrx.bundle(model, folder / "bundle.onnx", stats=stats, coverage=coverage, seed=seed).output
        ours = np.array(run(bundle, test)[-2:])[:, :, 0]
        theirs = mapie_intervals(run(model, held[0])[0], held[1], run(model, test)[0], coverage)
        for low, high in (ours, theirs):
            scores += [100 * np.mean((low <= y) & (y <= high)), np.mean(high - low) * parts[0][:, -1].std()]
    return np.reshape(scores, (len(COVERAGES), -1))


def tables(arguments, folder):
    torch.set_num_threads(1)
    lines = []
    for table in arguments.paths:
        rows = np.loadtxt(table, delimiter=",", skiprows=1)
        scores = np.mean([table_split(rows, seed, folder) for seed in SEEDS], axis=0)
        for coverage, row in zip(COVERAGES, scores, strict=True):
            error = 100 * np.sqrt(coverage * (1 - coverage) * (1 / 0.35 + 1 / 0.25) / len(rows) / len(SEEDS))
            lines.append([table.stem, coverage, f"{error:.1f}", *(f"{value:.3g}" for value in row)])
    markdown(["Data", "Asked", "Standard error", "Covered %", "Width", "MAPIE: covered %", "MAPIE: width"], lines)


def plain(arguments, folder):
    model, training, photos = arguments.paths
    held, fresh = np.array_split(np.random.default_rng(0).permutation(photographs(photos, 224))[: arguments.limit], 2)
    stats = lrx.record(model, training, folder / "stats.npz", holdout=held).output
    sets = {"photographs": fresh, "noise": noise(60, 224, 0), "digits": digits(60, 224, 0)}
    results = [lrx.sample(model, x, stats=stats, method="plain", reject_rate=RATE) for x in sets.values()]
    markdown(["", *sets], [["rejected, %", *(f"{result.rejected:.1f}" for result in results)]])


def cost(arguments, folder):
    model, training = arguments.paths
    # The times do not depend on what the tables and thresholds hold, so little data will do.
    options = {"holdout": training, "limit": 32 if arguments.method == "fast" else 64}
    few = {"draws": 16, "batch_size": 16}
    stats = lrx.record(model, training, folder / "stats.npz", **few, **options).output
    settings = {"method": arguments.method, "passes": 16}
    paths = {"with novelty": lrx.bundle(model, folder / "new.onnx", stats=stats, reject_rate=0.5, **settings).output}
    if arguments.method != "plain":
        paths["in int8"] = lrx.bundle(model, folder / "int8.onnx", stats=stats, precision="int8", **settings).output
        bare = lrx.record(model, training, folder / "bare.npz", **few).output
        model = lrx.bundle(model, folder / "bare.onnx", stats=bare, **settings).output
    models = [open_model(path).model for path in (model, *paths.values())]
    sessions = [Session(each) for each in models]
    lines = []
    for rows in (1, 8):
        runs = [session.staged(example_feeds(models[0], rows)) for session in sessions]
        first, *others = np.median(time_in_turns(runs, seconds=4, runs=10), axis=1)
        lines.append([rows, *(f"{each / first:.3f}" for each in others)])
    markdown(["Batch", *(f"Time {name}, as a share" for name in paths)], lines)


def int8(arguments, folder):
    model, data = arguments.paths
    held, _ = cifar(data / "test.npz", slice(32))  # without labels, so that neither side has a temperature
    stats = lrx.record(model, data / "train.npz", folder / "stats.npz", holdout=held).output
    x, y = cifar(data / "test.npz", slice(2000, 2000 + arguments.limit))
    loop = SwappingLoop(trained_resnet32(data), np.load(stats), "cpu")
    sample = partial(lrx.sample, model, x, stats=stats, method="fast", passes=16, device="cpu")
    contenders = {
        "PyTorch loop, 128 passes": lambda: loop(x, 128),
        "16 fast passes in int8": lambda: sample(precision="int8").arrays["probs"],
    }
    lines = []
    for name, contender in contenders.items():
        start = time.perf_counter()
        probs = contender()
        lines.append([name, -np.log(probs[np.arange(len(y)), y]), time.perf_counter() - start])
    (_, reference, slow), _ = lines
    cells = [
        [
            name,
            f"{nll.mean():.4f}",
            f"{np.std(nll - reference) / len(y) ** 0.5:.4f}",
            f"{took:.1f}",
            f"{slow / took:.1f}",
        ]
        for name, nll, took in lines
    ]
    markdown(["", "NLL", "Standard error of the difference", "Seconds", "Faster by"], cells)


def rate(arguments, folder):
    """The threshold is set on the very inputs that fit the temperature and the p-values. Does that bias the rate?"""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    layers = [torch.nn.Linear(6, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4)]
    model = lrx.export(torch.nn.Sequential(*layers), folder / "model.onnx", input_shape=(6,)).output

    def draw(count):
        x = 4 * rng.standard_normal((count, 6), np.float32)
        return x, (run(model, x)[0] * 3 + rng.gumbel(size=(count, 4))).argmax(axis=1)

    stats = lrx.record(model, draw(1000), folder / "stats.npz", holdout=draw(200)).output
    sample = partial(lrx.sample, model, stats=stats, method="plain", reject_rate=RATE, device="cpu")
    rates = [sample(draw(1000)[0], holdout=draw(200)).rejected for _ in range(arguments.limit)]
    error = np.std(rates) / len(rates) ** 0.5
    print(
        f"The mean rate is {np.mean(rates):.2f} ± {error:.2f}%, where an exact order statistic gives {1000 / 201:.2f}%."
    )


def main():
    commands = {each.__name__: each for each in (tables, plain, cost, int8, rate)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--limit", type=int, default=600, help="images, or repeats for `rate`")
    parser.add_argument("--method", default="fast", help="for `cost`: fast or plain")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        commands[arguments.command](arguments, Path(folder))


if __name__ == "__main__":
    main()
