"""Time and memory as the job grows tenfold.

python samples/benchmarks/scaling.py [--only layers,draws,classes,pixels]
python samples/benchmarks/scaling.py MODEL.onnx DATA.npz

The first form grows each of those four in turn, on synthetic models. The second runs ten times the data, and rewrites a
model above 2 GB, which needs 6 GB of temporary disk. MODEL takes the images of DATA and has its preprocessing stored.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

from processes import measured

LARGE_MODEL = """
import numpy as np, onnx
from onnx import TensorProto, helper, numpy_helper
rng, width, depth = np.random.default_rng(0), 1024, 540
nodes = [helper.make_node("MatMul", [f"t{i}", f"fc{i}.weight"], [f"t{i + 1}"], f"fc{i}") for i in range(depth)]
ends = [[helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, ["N", width])] for i in (0, depth)]
graph = helper.make_graph(nodes, "large", *ends)
model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
for i in range(depth):
    weight = rng.standard_normal((width, width), np.float32) / 32
    model.graph.initializer.add().CopyFrom(numpy_helper.from_array(weight, f"fc{i}.weight"))
onnx.save(model, "large.onnx", save_as_external_data=True, location="large.data")
"""
MORE_DATA = """
import sys, numpy as np
data = np.load(sys.argv[1])
for times in (1, 10):
    np.savez_compressed(f"{times}.npz", **{key: np.concatenate([data[key][:4096]] * times) for key in "xy"})
"""
SAMPLE = "sample model.onnx --stats stats.npz --data data.npz -o out.npz"
RECORD = "record model.onnx --data data.npz -o stats.npz"
# For each kind of growth: the smaller size, and the commands, in which {} stands for the size.
GROWTH = {
    "layers": (40, ["rewrite model.onnx --params 0.7 --calib data.npz --force -o small.onnx"]),
    "draws": (400, [f"{RECORD} --draws {{}}", f"{SAMPLE} --method fast --passes 16"]),
    "classes": (2184, [f"{RECORD} --holdout data.npz", SAMPLE]),
    "pixels": (4096, [f"{RECORD} --batch-size 2 --draws 32", f"{SAMPLE} --passes 8"]),
}


def growth(folder, kind):
    size, commands = GROWTH[kind]
    runs = []
    for each in (size, 10 * size):
        measured(Path(__file__).resolve().with_name("synthetic.py"), kind, each, cwd=folder)
        lines = (f"{line.format(each)} --device cpu".split() for line in commands)
        runs.append([measured("-m", "lrx", *words, cwd=folder) for words in lines])
    for line, once, tenfold in zip(commands, *runs, strict=True):
        print(
            f"{line.split()[0]}, {size:,} {kind}: {once.seconds:.1f} s and {once.megabytes:.0f} MB; ten times as many: "
            f"{tenfold.seconds:.1f} s ({tenfold.seconds / once.seconds:.1f}×) and "
            f"{tenfold.megabytes:.0f} MB ({tenfold.megabytes / once.megabytes:.1f}×)",
            flush=True,
        )


def digest(file):
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def large_model(folder, layers):
    measured("-c", LARGE_MODEL, cwd=folder)
    size = (folder / "large.data").stat().st_size / 1e6
    results = []
    for _ in range(2):
        run = measured(
            "-m", "lrx", "rewrite", "large.onnx", "--rank", 500, "--layers", layers, "-o", "out.onnx", cwd=folder
        )
        results.append({file.name: digest(file) for file in folder.glob("out.onnx*")})
        print(f"rewrite, {size:,.0f} MB: {run.seconds:.0f} s, {run.megabytes / size:.2f}× its size in memory")
    print(
        f"The two results, {len(results[0])} files each, are {'the same' if results[0] == results[1] else 'DIFFERENT'}."
    )


def more_data(folder, model, data):
    measured("-c", MORE_DATA, data, cwd=folder)
    measured("-m", "lrx", "record", model, "--data", "1.npz", "--draws", 4, "-o", "stats.npz", cwd=folder)
    for command in (["check"], ["sample", "--stats", "stats.npz", "--passes", 2, "-o", "out.npz"]):
        once, tenfold = (
            measured("-m", "lrx", *command, model, "--data", f"{times}.npz", cwd=folder) for times in (1, 10)
        )
        print(
            f"{command[0]}: {once.seconds:.1f} s and {once.megabytes:.0f} MB; on ten times the data, "
            f"{tenfold.seconds:.1f} s ({tenfold.seconds / once.seconds:.1f}×) and {tenfold.megabytes:.0f} MB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", default=",".join(GROWTH), help="which kinds of growth to measure")
    parser.add_argument("--layers", default="*", help="which of the large model's layers, fc0 to fc539, to pair")
    arguments = parser.parse_args()
    kinds = arguments.only.split(",")
    if not GROWTH.keys() >= set(kinds):
        parser.error(f"--only takes any of {', '.join(GROWTH)}")
    if arguments.model and not arguments.data:
        parser.error("MODEL needs DATA")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model:
            more_data(Path(folder), arguments.model.resolve(), arguments.data.resolve())
            large_model(Path(folder), arguments.layers)
        else:
            for kind in kinds:
                growth(Path(folder), kind)


if __name__ == "__main__":
    main()
