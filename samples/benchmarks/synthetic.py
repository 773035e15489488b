"""Writes model.onnx and data.npz for scaling.py, with so many layers, draws, classes or pixels.

python samples/benchmarks/synthetic.py KIND SIZE
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64
rng = np.random.default_rng(0)


def save(nodes, weights, input_shape, output_shape, task):
    graph = helper.make_graph(
        nodes,
        "synthetic",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", *input_shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", *output_shape])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"lrx.task": task})
    onnx.save(model, "model.onnx")


def deep(layers):
    """A residual MLP whose weights are nearly of low rank."""
    nodes = []
    weights = {"head": rng.normal(size=(WIDTH, 10)) / 8}
    x = "x"
    for i in range(layers):
        decaying = rng.normal(size=(WIDTH, WIDTH)) * 0.8 ** np.arange(WIDTH)
        weights[f"fc{i}.weight"] = decaying @ rng.normal(size=(WIDTH, WIDTH)) / WIDTH
        nodes.append(helper.make_node("MatMul", [x, f"fc{i}.weight"], [f"a{i}"], f"fc{i}"))
        nodes.append(helper.make_node("Tanh", [f"a{i}"], [f"b{i}"]))
        nodes.append(helper.make_node("Add", [x, f"b{i}"], [f"c{i}"]))
        x = f"c{i}"
    save([*nodes, helper.make_node("MatMul", [x, "head"], ["y"], "head")], weights, [WIDTH], [10], "classification")
    np.savez("data.npz", x=rng.standard_normal((1024, WIDTH), np.float32))


def normalised(channels, classes, inputs, image=()):
    """A BatchNorm, a ReLU and a classifier: of each input, or of each pixel of an `image` of that shape."""
    nodes = [
        helper.make_node("BatchNormalization", ["x", "one", "zero", "zero", "one"], ["a"], "bn"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv" if image else "MatMul", ["b", "head"], ["y"], "head"),
    ]
    head = rng.normal(size=(classes, channels, 1, 1) if image else (channels, classes)) / np.sqrt(channels)
    weights = {"one": np.ones(channels), "zero": np.zeros(channels), "head": head}
    save(nodes, weights, [channels, *image], [classes, *image], "segmentation" if image else "classification")
    x = rng.standard_normal((inputs, channels, *image), np.float32)
    np.savez("data.npz", x=x, y=rng.integers(classes, size=(inputs, *image), dtype=np.int16))


def main(kind, size):
    if kind == "layers":
        deep(size)
    elif kind == "draws":
        normalised(WIDTH, 10, 2000)
    elif kind == "classes":
        normalised(WIDTH, size, 100)
    else:
        normalised(3, 8, 64, (size // 64, 64))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
