"""Calibration, rejection and coverage of the default bundle of the CIFAR-10 ResNet-32, over three seeds.

python samples/benchmarks/uncertainty_cifar.py MODEL.onnx CIFAR_FOLDER PHOTOS_FOLDER [--reported N]

The first 2,000 test images are held out. Each seed chooses its own draws, and is scored on its own part of the other
test images and of the photographs. To run each image only once for all the scores, this calls the stages of `sample`,
and then checks that the bundle gives the same.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from conformal_baseline import mapie_sets
from loops import MEAN, STD
from mcbn_quality import markdown
from scipy.special import softmax
from strange_inputs import digits, flat_colours, noise, photographs

import lrx
from lrx.api.uncertainty import open_source, open_statistics
from lrx.evaluate.eval_model import context_for
from lrx.mcbn.draws import DEFAULT_PASSES, Method, choose_draws
from lrx.mcbn.holdout_fitting import fit_holdout
from lrx.mcbn.rejection import Rejection
from lrx.mcbn.sampled_data import summarise_chunks
from lrx.mcbn.sampler import Sampler
from lrx.mcbn.scoring import score_ood, score_quality, score_sampling
from lrx.mcbn.statistics import write_statistics
from lrx.mcbn.summary_choice import choose_summary
from lrx.metrics.quality import class_quality

HELD_OUT = 2000
SEEDS = (0, 1, 2)
STRANGE = 60  # inputs of each kind, for each seed
RATE = 0.05
COVERAGES = (0.9, 0.99)


def normalised(pixels):
    return channels_first((pixels / 255 - MEAN) / STD)


def channels_first(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)


def strange_sets(real, seed):
    return {
        "digits": normalised(digits(STRANGE, 32, seed)),
        "noise": normalised(noise(STRANGE, 32, seed)),
        "flat colours": normalised(flat_colours(STRANGE, 32, seed)),
        "images from 0 to 1": channels_first(real[: 3 * STRANGE] / 255),
        "images from 0 to 255": channels_first(real[:STRANGE]),
    }


class Fitted:
    """The model, with its default method fitted for each seed."""

    def __init__(self, model, train, held_out, folder):
        # The fit below replaces that of `record`, which therefore gets only a few images.
        few = tuple(values[:32] for values in held_out)
        self.path = lrx.record(model, train, folder / "stats.npz", holdout=few, normalize="none", device="cpu").output
        self.loaded = open_source(model, {"normalize": "none"})
        self.model, statistics = open_statistics(self.loaded, self.path)
        self.context = context_for(self.loaded.model, "cpu")
        self.novelty = statistics.novelty
        self.schedules = [choose_draws(statistics, Method.SHARED, DEFAULT_PASSES, seed) for seed in SEEDS]
        data = self.loaded.data(held_out, self.model)
        self.held = fit_holdout(self.model, statistics, self.schedules, data, self.context)
        write_statistics(replace(statistics, holdout=self.held), self.loaded.model, self.path)

    def summary(self, seed, coverage=None):
        return choose_summary(self.model, self.schedules[seed], self.held, Rejection(RATE, "combined"), coverage)

    def sample(self, source, seed, coverages=(None,)):
        """The results for each of the `coverages`, from one run."""
        schedule = self.schedules[seed]
        data = self.loaded.data(source, self.model)
        chunks = list(Sampler(self.model, [schedule], self.novelty, self.context).chunks(data, "", unsampled=True))
        return [summarise_chunks(chunks, data, schedule, self.summary(seed, each)) for each in coverages]

    def check_bundle(self, x, seed, expected):
        options = {"stats": self.path, "seed": seed, "reject_rate": RATE, "coverage": COVERAGES[0]}
        bundle = lrx.bundle(self.loaded.path, self.path.with_name("bundle.onnx"), **options)
        session = onnxruntime.InferenceSession(bundle.output, providers=["CPUExecutionProvider"])
        for name, found in zip(bundle.outputs, session.run(None, {"input": x}), strict=True):
            np.testing.assert_allclose(found, expected[name][: len(x)], atol=2e-3, err_msg=name)


def one_seed(fitted, seed, pixels, labels, photos, baseline):
    """The row of scores, and the log-probabilities of the bundle."""
    x = normalised(pixels)
    runs = fitted.sample((x, labels), seed, COVERAGES)
    real = runs[0]
    summary = fitted.summary(seed)
    fitted.check_bundle(x[:16], seed, real.arrays)
    ours, unsampled, scaled = score_quality(real, summary, fitted.held)
    gain = score_sampling(real, summary, fitted.held)
    row = {"NLL, unsampled": unsampled.nll, "NLL, temperature scaling": scaled.nll, "NLL": ours.nll}
    row |= {"NLL gain's standard error": (gain.high - gain.nll) / 1.96}
    row |= {"ECE, temperature scaling": scaled.ece, "ECE": ours.ece, "real images rejected, %": real.rejected}
    for name, strange in strange_sets(pixels, seed).items():
        row[f"{name} rejected, %"] = fitted.sample(strange, seed)[0].rejected
    for each in score_ood(real, fitted.sample(normalised(photos), seed)[0], summary):
        row[f"photographs, AUROC of {each.score}"] = 100 * each.auroc
    for coverage, run in zip(COVERAGES, runs, strict=True):
        found = summary.definition.coverage(run.arrays, labels)
        theirs = mapie_sets(*baseline, softmax(real.unsampled, axis=1), coverage)
        row[f"covered at {coverage}, %"] = found.achieved
        row[f"worst class at {coverage}, %"] = found.worst_class_achieved
        row[f"set size at {coverage}"] = found.size
        row[f"MAPIE: covered at {coverage}, %"] = 100 * theirs[np.arange(len(labels)), labels].mean()
        row[f"MAPIE: set size at {coverage}"] = theirs.sum(axis=1).mean()
    return row, summary.definition.log_of_probs(real.arrays["probs"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "cifar", "photos"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--reported", type=int, default=8000 // len(SEEDS), help="test images for each seed")
    arguments = parser.parse_args()
    test = dict(np.load(arguments.cifar / "test.npz"))
    train = normalised(np.load(arguments.cifar / "train.npz")["x"])
    held_out = normalised(test["x"][:HELD_OUT]), test["y"][:HELD_OUT]
    photos = photographs(arguments.photos, 32)
    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    logits = np.concatenate([session.run(None, {"input": x})[0] for x in np.array_split(held_out[0], 64)])
    baseline = softmax(logits, axis=1), held_out[1]
    rows = []
    pooled = []
    with tempfile.TemporaryDirectory() as folder:
        fitted = Fitted(arguments.model, train, held_out, Path(folder))
        for seed in SEEDS:
            part = HELD_OUT + seed * arguments.reported + np.arange(arguments.reported)
            row, logs = one_seed(fitted, seed, test["x"][part], test["y"][part], photos[seed :: len(SEEDS)], baseline)
            rows.append(row)
            pooled.append((logs, test["y"][part]))
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    cells = [[name, *(f"{x:.4g}" for x in (*values, np.mean(values)))] for name, values in columns.items()]
    markdown(["", *(f"seed {seed}" for seed in SEEDS), "mean"], cells)
    print(f"\nOver all the reported images together, the ECE is {class_quality('', pooled, top5=False).ece:.4f}.")


if __name__ == "__main__":
    main()
