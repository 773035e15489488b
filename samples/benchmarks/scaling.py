"""Time and memory as the input grows: a model above 2 GB, and ten times the data. It needs 6 GB of temporary disk.

python samples/benchmarks/scaling.py MODEL.onnx DATA.npz

MODEL takes the images of DATA and has its preprocessing stored. The data is repeated to make ten times as much.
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


def digest(file):
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def large_model(folder, layers):
    measured("-c", LARGE_MODEL, cwd=folder)
    size, results = (folder / "large.data").stat().st_size / 1e6, []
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
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--layers", default="*", help="which of the large model's layers, fc0 to fc539, to pair")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        more_data(Path(folder), arguments.model.resolve(), arguments.data.resolve())
        large_model(Path(folder), arguments.layers)


if __name__ == "__main__":
    main()
