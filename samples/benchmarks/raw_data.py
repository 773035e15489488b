"""Raw photographs, mask folders and tables with categories: lrx's answers and times beside those of other libraries.

python samples/benchmarks/raw_data.py photos RESNET50.onnx WEIGHTS.safetensors PHOTOS/
python samples/benchmarks/raw_data.py masks
python samples/benchmarks/raw_data.py table CONCRETE.csv

Run it on an idle machine. Times are seconds on the clock, the best of three turns, and both sides use every core.
A command's include starting Python, and a call's leave out imports.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import raw_data_loops as loops
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from scipy.special import rel_entr, softmax
from shapes import CLASSES, train_unet, write_shapes

import lrx

sys.path.append(str(Path(__file__).parents[1]))
import regression


def command(line, show=False):
    words = shlex.split(line)
    subprocess.run(
        [sys.executable, *(["-m"] if words[0] == "lrx" else []), *words], check=True, capture_output=not show
    )


def seconds_of(job):
    time.sleep(0.1)  # for the threads of the last job to stop spinning
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def in_turns(ours, theirs, turns=3):
    ours, theirs = np.min([[seconds_of(ours), seconds_of(theirs)] for _ in range(turns)], axis=0)
    return f"{ours:.3g} / {theirs:.3g} | {theirs / ours:.2f}"


def race(title, line, call, loop, *arguments):
    script = shlex.join([loops.__file__, loop.__name__, *map(str, arguments)])
    commands = in_turns(partial(command, line), partial(command, script))
    print(f"| {title} | {commands} | {in_turns(call, partial(loop, *arguments))} |", flush=True)


def photos(model, weights, folder):
    """Each of 200 photographs is stretched at random, to sides of 100 to 2,000 pixels."""
    line = f"lrx rewrite {shlex.quote(str(model))} --raw-input -o raw.onnx"
    race("rewrite", line, partial(lrx.rewrite, model, "raw.onnx", raw_input=True), loops.resave, model, "copy.onnx")
    net = torchvision.models.resnet50().eval()
    net.load_state_dict(load_file(weights))
    pipeline = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    raw, _ = loops.session_of("raw.onnx")
    plain, _ = loops.session_of(model)

    def with_raw_input(photo):
        return raw.run(None, {"input": np.asarray(photo)[None]})[0][0]

    def behind_transforms(photo):
        return plain.run(None, {"input": pipeline(photo)[None].numpy()})[0][0]

    rng = np.random.default_rng(0)
    ours, theirs, seconds = [], [], []
    for number, file in enumerate(sorted(folder.iterdir())[:200]):
        photo = Image.open(file).convert("RGB")
        sides = np.array(photo.size) * rng.uniform(0.9, 1.1, 2) * np.exp(rng.uniform(-0.8, 1.6))
        photo = photo.resize(sides.clip(100, 2000).astype(int).tolist(), Image.LANCZOS)
        ours.append(with_raw_input(photo))
        if number % 4 == 0:
            seconds.append([seconds_of(partial(job, photo)) for job in (with_raw_input, behind_transforms)])
        with torch.inference_mode():
            theirs.append(net(pipeline(photo)[None])[0].numpy())
    ours, theirs = (softmax(np.array(logits, np.float64), axis=1) for logits in (ours, theirs))
    kl = rel_entr(theirs, ours).sum(axis=1)
    print(f"{len(kl)} photographs: agreement {100 * np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1)):.2f}%")
    print(f"mean KL {kl.mean():.2g}, largest {kl.max():.2g}; a probability moves by {np.abs(ours - theirs).max():.2g}")
    print("Seconds a photograph, with raw input and behind torchvision's transforms:", np.mean(seconds, axis=0))


def masks():
    for seed, (name, count) in enumerate({"train": 256, "holdout": 40, "few": 16, "val": 400}.items()):
        write_shapes(Path(name), count, seed)
    Path("classes.txt").write_text("\n".join(CLASSES))
    torch.jit.save(torch.jit.script(train_unet(Path("train"))), "unet.pt")
    for line in (
        "lrx export unet.pt --trust --input-shape 3,128,128 --normalize unit --resize 128 --classes classes.txt",
        "lrx check unet.onnx --data val/ --report check.html",
        "lrx record unet.onnx --data train/ --holdout holdout/ --draws 16 --batch-size 8",
        "lrx sample unet.onnx --stats unet.stats.npz --data few/ --passes 8 -o few.npz",
        "lrx bundle unet.onnx --stats unet.stats.npz --passes 8 --raw-input",
    ):
        command(line, show=True)
    print("The loop's mIoU:", loops.masks("unet.onnx", "val"))
    bundle, _ = loops.session_of("unet.raw.bundle.onnx")
    images = (np.asarray(Image.open(file))[None] for file in sorted(Path("few/images").iterdir()))
    served = np.concatenate([bundle.run(["probs"], {"input": image})[0] for image in images])
    agreement = 100 * np.mean(served.argmax(axis=1) == np.load("few.npz")["probs"].argmax(axis=1))
    print(f"The bundle agrees with `lrx sample` on {agreement:.3f}% of the pixels.")
    for name in ("few", "val"):
        line = f"lrx check unet.onnx --data {name}"
        race(name, line, partial(lrx.check, "unet.onnx", name), loops.masks, "unet.onnx", name)


def table(file):
    """The concrete's age becomes a column of text, which the model takes one-hot."""
    import pandas as pd

    rows = pd.read_csv(file).sample(frac=1, random_state=0)
    rows["age"] = pd.cut(rows["age"], [0, 7, 28, 90, 365], labels=["week", "month", "quarter", "year"]).astype(str)
    parts = {"train": rows[:618], "holdout": rows[618:824], "test": rows[824:], "long": pd.concat([rows] * 200)}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)
    features = pd.get_dummies(parts["train"].drop(columns="strength"), dtype=float)
    torch.save(regression.train(np.column_stack([features, parts["train"]["strength"]])), "mlp.pt")
    for line in (
        "lrx export mlp.pt --standardize train.csv --target strength",
        "lrx record mlp.onnx --data train.csv --holdout holdout.csv",
        "lrx sample mlp.onnx --stats mlp.stats.npz --data test.csv --coverage 0.9 -o test.npz",
        "lrx bundle mlp.onnx --stats mlp.stats.npz --coverage 0.9 --raw-input",
    ):
        command(line, show=True)
    bundle, record = loops.session_of("mlp.raw.bundle.onnx")
    cells = parts["test"].assign(age=parts["test"]["age"].map(record["categories"]["age"].index))
    served = bundle.run(None, {"input": cells[record["columns"]].to_numpy(np.float32)})
    for output, values in zip(bundle.get_outputs(), served, strict=True):
        print(
            f"{output.name} differs from `lrx sample` by {np.abs(values - np.load('test.npz')[output.name]).max():.2g}"
        )
    print("RMSE of lrx and of the loop:", lrx.check("mlp.onnx", "test.csv").rmse, loops.table("mlp.onnx", "test.csv"))
    for name in ("test.csv", "long.csv"):
        line = f"lrx check mlp.onnx --data {name}"
        race(name, line, partial(lrx.check, "mlp.onnx", name), loops.table, "mlp.onnx", name)


def main():
    jobs = {"photos": photos, "masks": masks, "table": table}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    paths = [Path(word).resolve() for word in sys.argv[2:]]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        jobs[sys.argv[1]](*paths)


if __name__ == "__main__":
    main()
