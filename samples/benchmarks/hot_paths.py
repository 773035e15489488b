"""lrx's hot paths beside plain ONNX Runtime and PyTorch, taking turns in one process.

python samples/benchmarks/hot_paths.py CIFAR_FOLDER RESNET50.pt IMAGENET_LIST [--device cuda] [--only PART ...]

CIFAR_FOLDER holds train.npz, test.npz and a ResNet-32 checkpoint (*.th). lrx's times are whole calls of its public
functions, with loading and session building; the alternatives' models are loaded beforehand.
"""

import argparse
import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from loops import LAYOUTS, ListedImages, SwappingLoop, cifar, take_turns, trained_resnet32, truncate, validate

import lrx
from lrx.runtime.devices import choose_device

RANKS = [800, 700, 600, 500, 400]


def row(what, ours, theirs, alternative):
    print(f"| {what} | {ours:.3f} | {alternative} | {theirs:.3f} | {theirs / ours:.2f} |", flush=True)


def plain_session(path, device):
    return ort.InferenceSession(path, providers=choose_device(device).providers())


def sampling(arguments, folder):
    device = arguments.device
    net = trained_resnet32(arguments.cifar)
    model = lrx.export(net, folder / "resnet32.onnx", input_shape=(3, 32, 32), normalize="imagenet").output
    stats = lrx.record(model, arguments.cifar / "train.npz", folder / "stats.npz", device=device).output
    x, _ = cifar(arguments.cifar / "test.npz", slice(2000, 2000 + arguments.images))
    loop = SwappingLoop(net, np.load(stats), device)
    session = plain_session(model, device)
    size = 32 if device == "cpu" else 1024
    passes = 16

    def sample(method):
        return lambda: lrx.sample(model, x, stats=stats, passes=passes, method=method, device=device)

    times = take_turns(
        2,
        shared=sample("shared"),
        independent=sample("independent"),
        plain=lambda: [session.run(None, {"input": x[i : i + size]}) for i in [*range(0, len(x), size)] * passes],
        **{
            name: partial(SwappingLoop(net, np.load(stats), device, layout), x, passes, size)
            for name, layout in LAYOUTS.items()
        },
    )
    for method in ("shared", "independent"):
        what = f"`sample`, {passes} {method} passes, {len(x):,} images"
        row(what, times[method], times["plain"], f"ONNX Runtime, {passes} plain passes")
        for name in LAYOUTS:
            row(what, times[method], times[name], f"PyTorch loop, {name}")
    x = x[: len(x) // 2]
    times = take_turns(1 if device == "cpu" else 2, fast=sample("fast"), loop=lambda: loop(x, 128, size))
    row(f"`sample`, {passes} fast passes, {len(x):,} images", *times.values(), "the faster loop, 128 passes")
    bundle = plain_session(lrx.bundle(model, folder / "bundle.onnx", stats=stats).output, device)
    times = take_turns(30, bundle=lambda: bundle.run(None, {"input": x[:1]}), loop=lambda: loop(x[:1], 32))
    row("bundle, one image, 32 passes", times["bundle"], times["loop"], "the faster loop")


def checking(arguments, folder):
    device = arguments.device
    net = torch.load(arguments.resnet50, weights_only=False)
    model = lrx.export(net, folder / "resnet50.onnx", normalize="imagenet").output
    images = ListedImages(arguments.imagenet, arguments.limit)
    options = {"device": device, "limit": arguments.limit}

    def one_run_for_each_rank():
        for rank in RANKS:
            variant = copy.deepcopy(net)
            variant.fc = truncate(net.fc, rank)
            validate(variant, images, device)

    times = take_turns(
        2,
        check=lambda: lrx.check(model, arguments.imagenet, **options),
        sweep=lambda: lrx.sweep(model, arguments.imagenet, ranks=RANKS, **options),
        **{name: partial(validate, copy.deepcopy(net), images, device, layout) for name, layout in LAYOUTS.items()},
    ) | take_turns(1, runs=one_run_for_each_rank)
    what = f"`check`, ResNet-50, {len(images):,} images"
    for name in LAYOUTS:
        row(what, times["check"], times[name], f"PyTorch DataLoader loop, {name}")
    row("`sweep`, 5 ranks", times["sweep"], times["check"], "one `check`")
    row("`sweep`, 5 ranks", times["sweep"], times["runs"], "the faster loop for each rank")


def decomposing(arguments, folder):
    torch.manual_seed(0)
    layer = torch.nn.Linear(25088, 4096)
    found = {}
    model = lrx.export(torch.nn.Sequential(layer), folder / "wide.onnx").output
    times = take_turns(
        1,
        lrx=lambda: found.update(ours=lrx.rewrite(model, folder / "pair.onnx", rank=512)),
        svd=lambda: found.update(theirs=truncate(layer.to(arguments.device), 512).cpu()),
    )
    weight = layer.weight.detach().cpu().double()
    first, second = (half.weight.detach().double() for half in found["theirs"])
    errors = found["ours"].layers[0].relative_error, (weight - second @ first).norm() / weight.norm()
    row(
        f"`rewrite`, 4096×25088 at rank 512, error {errors[0]:.6f}",
        *times.values(),
        f"`torch.linalg.svd`, error {errors[1]:.6f}",
    )


def main():
    parts = {part.__name__: part for part in (sampling, checking, decomposing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("cifar", "resnet50", "imagenet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--images", type=int, default=2000, help="CIFAR test images, from the 2,001st on")
    parser.add_argument("--limit", type=int, help="ImageNet images")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    card = "" if arguments.device == "cpu" else f", {torch.cuda.get_device_name(arguments.device)}"
    print(f"{choose_device(arguments.device)}{card}; torch {torch.__version__}, onnxruntime {ort.__version__}\n")
    print("| lrx | seconds | alternative | seconds | lrx is faster by |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            parts[name](arguments, Path(folder))


if __name__ == "__main__":
    main()
