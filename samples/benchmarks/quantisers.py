"""lrx's int8 models beside those of ONNX Runtime's own quantiser, on ImageNet classifiers.

python samples/benchmarks/quantisers.py CALIBRATION_FOLDER VAL.txt --work FOLDER [--models resnet50 vit_tiny]

Both sides calibrate on the folder. The list ("file, label" on each line) is used only to score. Scoring and timing use
timm's preprocessing and plain ONNX Runtime, without lrx. The work folder keeps each model and its logits, so a run that
was interrupted goes on from there. Speed is always measured afresh.
"""

import argparse
import json
import os
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
from processes import measured

INT8 = "--precision int8"
MODELS = {
    "resnet18": ("resnet18.a1_in1k", [INT8]),
    "mobilenetv3": ("mobilenetv3_small_100.lamb_in1k", [INT8]),
    "vit_tiny": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", [INT8]),
    "resnet50": (
        "resnet50.tv_in1k",
        [INT8, "--macs 0.5", f"--macs 0.5 {INT8}", f"--max-drop 1 --optimize speed {INT8}"],
    ),
    "deit_base": ("deit_base_patch16_224.fb_in1k", [f"--params 0.6 {INT8}"]),
}
STOCK = ["stock static", "stock dynamic"]
BATCHES = (1, 8)
HARMLESS = 1.0  # points


def path_of(folder, label):
    return folder / ("_".join(label.replace("--", "").split()) + ".onnx")


def make(folder, name, options, calibration):
    """Each model in a process of its own. Its time and peak memory go into a file beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    source = path_of(folder, "float")
    commands = {"float": ["-m", "lrx", "export", f"timm:{name}", "-o"]}
    for label in STOCK:
        commands[label] = [Path(__file__).with_name("stock_quantiser.py"), label.split()[1], source, name, calibration]
    for label in options:
        commands[label] = ["-m", "lrx", "rewrite", source, *label.split(), "--calib", calibration, "--json", "-o"]
    for label, command in commands.items():
        path = path_of(folder, label)
        if not path.with_suffix(".json").exists():
            run = measured(*command, path)
            path.with_suffix(".json").write_text(json.dumps(run._asdict()))


def session(path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(model, images):
    return model.run(None, {model.get_inputs()[0].name: images})[0]


def log_probabilities(path, name, files):
    from scipy.special import log_softmax
    from stock_quantiser import image_batches

    stored = path.with_suffix(".npy")
    if not stored.exists():
        model = session(path)
        np.save(stored, np.concatenate([run(model, batch) for batch in image_batches(name, files)]))
    return log_softmax(np.load(stored).astype(np.float64), axis=1)


def latencies(paths, images, rounds=9, seconds=0.25):
    """[rounds, models]. The pause lets the last session's threads stop spinning."""
    models = [session(path) for path in paths]
    found = np.empty((rounds, len(models)))
    for turn in range(rounds):
        for index, model in enumerate(models):
            time.sleep(0.15)
            times = []
            while sum(times) < seconds or len(times) < (2 if turn else 3):
                start = time.perf_counter()
                run(model, images)
                times.append(time.perf_counter() - start)
            found[turn, index] = min(times)
    return found


def report(folder, name, options, files, labels):
    from stock_quantiser import image_batches

    paths = {label: path_of(folder, label) for label in ["float", *STOCK, *options]}
    images = next(image_batches(name, files))
    times = [dict(zip(paths, latencies(paths.values(), images[:size]).T, strict=True)) for size in BATCHES]
    exact = log_probabilities(paths["float"], name, files)

    def scores(label):
        found = log_probabilities(paths[label], name, files)
        return 100 * np.mean(found.argmax(axis=1) == labels), np.mean(np.sum(np.exp(exact) * (exact - found), axis=1))

    def speedups(label, over):
        return " / ".join(f"{np.median(each[over] / each[label]):.2f}" for each in times)

    # The rival is the faster stock model if that is harmless, and otherwise the one that loses less.
    stock = sorted(STOCK, key=lambda label: np.prod([np.median(each[label]) for each in times]))
    if scores(stock[0])[0] >= scores("float")[0] - HARMLESS:
        stock = stock[:1]
    rival = max(stock, key=lambda label: scores(label)[0])
    print(f"\n{name}, against {rival}\n")
    print("| Model | Top-1 | KL | MB | Faster than float | Faster than stock | Made in, s | Peak GB |")
    print("|---|---|---|---|---|---|---|---|")
    for label in ["float", *stock, *options]:
        made = json.loads(paths[label].with_suffix(".json").read_text())
        top1, kl = scores(label)
        cells = [label, f"{top1:.2f}", f"{kl:.4f}", f"{paths[label].stat().st_size / 1e6:.1f}"]
        cells += [speedups(label, "float"), speedups(label, rival), f"{made['seconds']:.0f}"]
        print("|", " | ".join([*cells, f"{made['megabytes'] / 1e3:.1f}"]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    lines = [line.split(",") for line in args.val.read_text().splitlines() if line.strip()]
    files = [args.val.parent / file for file, _ in lines]
    labels = np.array([int(label) for _, label in lines])
    for key in args.models:
        make(args.work / key, *MODELS[key], args.calibration)
    for key in args.models:
        report(args.work / key, *MODELS[key], files, labels)


if __name__ == "__main__":
    main()
