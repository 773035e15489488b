"""Telling whether a map of logits has its classes first, [N, C, H, W], or last, [N, H, W, C]."""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import Shape
from lrx.evaluate.shapes import example_feeds
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model

_KEEP_THE_AXES = {
    *("Identity", "Cast", "Dropout", "Resize", "Slice", "Pad", "QuantizeLinear", "DequantizeLinear"),
    *("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Relu", "LeakyRelu", "Clip", "Tanh", "Sigmoid", "BatchNormalization"),
}


def find_class_axis(model: Model, output: str, shape: Shape) -> int:
    """1 or the last axis, counting the batch as 0. `shape` is that of the output for one input."""
    last = len(shape)
    if last < 2:
        return 1
    axis = _axis_of_last_layer(model, output, last)
    return axis if axis in (1, last) else _axis_beside_the_positions(model, shape)


def _axis_of_last_layer(model: Model, output: str, last: int) -> int | None:
    """Where the last layer's output channels end up, or None if a node such as a Reshape hides that."""
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    sources = list(range(last + 1))  # for each axis of the output, the axis of `tensor` that it comes from
    tensor: gs.Tensor | None = editor.tensor(output)
    while tensor is not None and tensor.inputs:
        node = tensor.inputs[0]
        if node.op in ("Conv", "ConvTranspose"):
            return sources.index(1)
        if node.op == "MatMul" and node.inputs[1].name not in varying:
            return sources.index(last)
        if node.op == "Transpose" and len(order := node.attrs.get("perm", ())) == len(sources):
            sources = [order[axis] for axis in sources]
        elif node.op not in _KEEP_THE_AXES:
            break
        tensor = next((each for each in node.inputs if each.name in varying), None)
    return None


def _axis_beside_the_positions(model: Model, shape: Shape) -> int:
    """The class axis is the one without which the output is most like a scaled copy of the input."""
    given = example_feeds(model)[model.inputs[0].name].shape[1:]
    if len(given) == len(shape):
        given = given[1:] if given[0] <= given[-1] else given[:-1]  # without its channels
    if len(given) != len(shape) - 1:
        return 1

    def unlikeness(positions: Shape) -> tuple[float, float]:
        strides = np.log(given) - np.log(positions)
        return round(float(np.ptp(strides)), 6), float(np.abs(strides).sum())

    return len(shape) if unlikeness(shape[:-1]) < unlikeness(shape[1:]) else 1
