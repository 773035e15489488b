"""lrx's hot paths beside plain ONNX Runtime and PyTorch, taking turns in one process.

python samples/benchmarks/hot_paths.py CIFAR_FOLDER RESNET50.pt IMAGENET_LIST [--device cuda] [--only PART ...]

CIFAR_FOLDER holds train.npz, test.npz and a ResNet-32 checkpoint (*.th). lrx's times are whole calls of its public
functions, with loading and session building; the alternatives' models are loaded beforehand.
"""

import argparse
import copy
import logging
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import onnxruntime as ort
import torch
from hot_sampling import bundling, fast_sampling, sampling
from loops import (
    LAYOUTS,
    PRECISIONS,
    ListedImages,
    race,
    row,
    take_turns,
    truncate,
    validate,
)

import lrx
from lrx.core.progress import watching
from lrx.runtime.devices import choose_device

RANKS = [800, 700, 600, 500, 400]


def resnet50(arguments):
    """The network, and its exported file."""
    net = torch.load(arguments.resnet50, weights_only=False)
    model = arguments.work / "resnet50.onnx"
    if not model.exists():
        lrx.export(net, model, normalize="imagenet")
    return net, model


def checking(arguments):
    net, model = resnet50(arguments)
    images = ListedImages(arguments.imagenet, arguments.limit)
    dtype = PRECISIONS[arguments.precision]
    times, top1 = race(
        2,
        check=lambda: lrx.check(model, arguments.imagenet, limit=arguments.limit, **arguments.run_options).top1,
        **{
            name: partial(validate, copy.deepcopy(net), images, arguments.device, layout, dtype)
            for name, layout in LAYOUTS.items()
        },
    )
    what = f"`check`, {arguments.resnet50.stem}, {len(images):,} images, top-1 {top1['check']:.2f}"
    for name in LAYOUTS:
        row(what, times["check"], times[name], f"PyTorch DataLoader loop, {name}, top-1 {top1[name]:.2f}")


def sweeping(arguments):
    net, model = resnet50(arguments)
    images = ListedImages(arguments.imagenet, arguments.limit)
    options = {"device": arguments.device, "limit": arguments.limit}

    def one_run_for_each_rank():
        for rank in RANKS:
            variant = copy.deepcopy(net)
            variant.fc = truncate(net.fc, rank)
            validate(variant, images, arguments.device)

    times = take_turns(
        2,
        check=lambda: lrx.check(model, arguments.imagenet, **options),
        sweep=lambda: lrx.sweep(model, arguments.imagenet, ranks=RANKS, **options),
    ) | take_turns(1, runs=one_run_for_each_rank)
    row("`sweep`, 5 ranks", times["sweep"], times["check"], "one `check`")
    row("`sweep`, 5 ranks", times["sweep"], times["runs"], "the faster loop for each rank")


def decomposing(arguments):
    torch.manual_seed(0)
    outputs, inputs, rank = arguments.layer
    layer = torch.nn.Linear(inputs, outputs)
    weight = layer.weight.detach().double()
    model = lrx.export(torch.nn.Sequential(layer), arguments.work / "wide.onnx").output
    for call in [""] if arguments.device == "cpu" else [", first call", ", second call"]:
        layer.cpu()
        times, found = race(
            1,
            lrx=lambda: lrx.rewrite(model, arguments.work / "pair.onnx", rank=rank, device=arguments.device),
            svd=lambda: truncate(layer.to(arguments.device), rank).cpu(),
        )
        first, second = (half.weight.detach().double() for half in found["svd"])
        error = (weight - second @ first).norm() / weight.norm()
        what = f"`rewrite`, {outputs}×{inputs} at rank {rank}{call}, error {found['lrx'].layers[0].relative_error:.6f}"
        row(what, *times.values(), f"`torch.linalg.svd`, error {error:.6f}")


@contextmanager
def timed_stage(title, total=None):
    start = time.perf_counter()
    yield lambda steps: None
    row(title, time.perf_counter() - start)


def compressing(arguments):
    """Each stage's time is printed as it ends, so a run that is cut short still shows where the time went."""
    _, model = resnet50(arguments)
    options = {"device": arguments.device, "limit": arguments.limit}
    with timed_stage(f"`rewrite --macs 0.5`, {arguments.resnet50.stem}, in all"), watching(timed_stage):
        small = lrx.rewrite(model, macs=0.5, calib=arguments.calibration, **options).output
    scores = lrx.check(small, arguments.imagenet, against=model, **options)
    timings = lrx.bench(small, against=model, batch_sizes=(1, 8, 64), seconds=1, device=arguments.device).timings
    for new, old in zip(timings[::2], timings[1::2], strict=True):
        what = f"its result, top-1 {scores.top1:.2f}, 1,000 batches of {new.batch_size} at the median latency"
        row(what, new.p50_ms, old.p50_ms, f"the dense model, top-1 {scores.reference.top1:.2f}")


PARTS = {x.__name__: x for x in (sampling, fast_sampling, bundling, checking, sweeping, decomposing, compressing)}


def describe(device):
    chosen = choose_device(device)
    card = "" if device == "cpu" else f", {torch.cuda.get_device_name(device)}"
    return f"{chosen}{card}; torch {torch.__version__}, onnxruntime {ort.__version__}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("cifar", "resnet50", "imagenet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--calibration", type=Path, help="unlabelled ImageNet images, which `compressing` needs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="of `sample`, `check` and PyTorch")
    parser.add_argument("--images", type=int, default=2000, help="CIFAR test images, from the 2,001st on")
    parser.add_argument("--limit", type=int, help="ImageNet images")
    parser.add_argument("--layer", type=int, nargs=3, default=(4096, 25088, 512), help="outputs, inputs and rank")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[name for name in PARTS if name != "compressing"])
    parser.add_argument("--work", type=Path, help="a folder in which to keep the exported models for the next run")
    parser.add_argument("--notes", action="store_true", help="print lrx's notes on standard error")
    arguments = parser.parse_args()
    if "compressing" in arguments.only and not arguments.calibration:
        parser.error("compressing needs --calibration FOLDER")
    lower = {"precision": "fp16"} if arguments.precision == "fp16" else {}  # the default is the models' own float32
    arguments.run_options = {"device": arguments.device, **lower}
    if arguments.notes:
        logging.getLogger("lrx").addHandler(logging.StreamHandler())
        logging.getLogger("lrx").setLevel(logging.INFO)
    print(f"{describe(arguments.device)}; {arguments.precision}\n")
    print("| lrx | seconds | alternative | seconds | lrx is faster by |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        arguments.work = arguments.work or Path(folder)
        for name in arguments.only:
            PARTS[name](arguments)


if __name__ == "__main__":
    main()
