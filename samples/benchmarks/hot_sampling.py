"""The parts of hot_paths.py that sample ResNet-32."""

from functools import partial

import numpy as np
import onnxruntime as ort
from loops import LAYOUTS, PRECISIONS, SwappingLoop, cifar, race, row, take_turns, trained_resnet32

import lrx
from lrx.runtime.devices import choose_device

PASSES = 16


def plain_session(path, device):
    return ort.InferenceSession(path, providers=choose_device(device).providers())


class Resnet32:
    """The network and its test images, with lrx's files for it."""

    def __init__(self, arguments):
        self.arguments = arguments
        self.net = trained_resnet32(arguments.cifar)
        self.model = arguments.work / "resnet32.onnx"
        self.stats = arguments.work / "stats.npz"
        if not self.stats.exists():
            lrx.export(self.net, self.model, input_shape=(3, 32, 32), normalize="imagenet")
            lrx.record(self.model, arguments.cifar / "train.npz", self.stats, device=arguments.device)
        self.x, self.y = cifar(arguments.cifar / "test.npz", slice(2000, 2000 + arguments.images))
        self.batch_size = 32 if arguments.device == "cpu" else 1024

    def sample(self, x, method):
        options = self.arguments.run_options
        return lrx.sample(self.model, x, stats=self.stats, passes=PASSES, method=method, **options).arrays["probs"]

    def loop(self, layout=None):
        dtype = PRECISIONS[self.arguments.precision]
        return SwappingLoop(self.net, np.load(self.stats), self.arguments.device, layout, dtype)

    def top1(self, probs):
        return f"top-1 {100 * np.mean(probs.argmax(1) == self.y[: len(probs)]):.2f}"


def sampling(arguments):
    job = Resnet32(arguments)
    x, size = job.x, job.batch_size
    contenders = {method: partial(job.sample, x, method) for method in ("shared", "independent")}
    contenders |= {name: partial(job.loop(layout), x, PASSES, size) for name, layout in LAYOUTS.items()}
    if arguments.precision == "fp32":
        session = plain_session(job.model, arguments.device)
        starts = [*range(0, len(x), size)] * PASSES
        contenders["plain"] = lambda: [session.run(None, {"input": x[i : i + size]}) for i in starts]
    times, probs = race(2, **contenders)
    for method in ("shared", "independent"):
        what = f"`sample`, {PASSES} {method} passes, {len(x):,} images, {job.top1(probs[method])}"
        if "plain" in times:
            row(what, times[method], times["plain"], f"ONNX Runtime, {PASSES} plain passes")
        for name in LAYOUTS:
            row(what, times[method], times[name], f"PyTorch loop, {name}, {job.top1(probs[name])}")


def fast_sampling(arguments):
    job = Resnet32(arguments)
    x = job.x[: len(job.x) // 2]
    rounds = 1 if arguments.device == "cpu" else 2
    times, probs = race(rounds, fast=partial(job.sample, x, "fast"), loop=partial(job.loop(), x, 128, job.batch_size))
    what = f"`sample`, {PASSES} fast passes, {len(x):,} images, {job.top1(probs['fast'])}"
    row(what, *times.values(), f"the faster loop, 128 passes, {job.top1(probs['loop'])}")


def bundling(arguments):
    job = Resnet32(arguments)
    path = lrx.bundle(job.model, arguments.work / "bundle.onnx", stats=job.stats).output
    bundle = partial(plain_session(path, arguments.device).run, None, {"input": job.x[:1]})
    times = take_turns(30, bundle=bundle, loop=partial(job.loop(), job.x[:1], 32))
    row("bundle in fp32, one image, 32 passes", *times.values(), "the faster loop")
