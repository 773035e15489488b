"""Weights stored as int8, with one scale for each output channel.

A layer that computes in int8 reads them through DequantizeLinear. A layer that computes in float32 reads them through
Cast and Mul, which ONNX Runtime evaluates once, as it loads the file.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import per_channel, sole_reader
from lrx.graph.layers import Layer
from lrx.graph.model import Model

OPSET = 13  # the first in which DequantizeLinear takes a scale for each channel


@dataclass(frozen=True, eq=False)
class Rounded:
    values: Array  # int8, with the channels on `axis`
    scale: Array  # [channels]
    axis: int = 0

    @property
    def broadcast_scale(self) -> Array:
        return self.scale.reshape(-1, *[1] * (self.values.ndim - 1 - self.axis)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RoundedLayer:
    layer: Layer
    kernel: Rounded  # [outputs, inputs, *window]
    shift: Array  # [outputs], added to the layer's output
    input_scale: float | None = None  # of its uint8 input, if the layer computes in int8
    fusable_bias: bool = False  # whether ONNX Runtime would merge a MatMul and the Add after it into a Gemm


def with_rounded_layers(model: Model, layers: Iterable[RoundedLayer]) -> Model:
    editor = GraphEditor(model)
    for rounded in layers:
        layer = rounded.layer
        node = editor.tensor(layer.output).inputs[0]
        kernel = rounded.kernel
        if layer.op == "MatMul" or (layer.op == "Gemm" and not layer.attrs.get("transB")):
            kernel = Rounded(kernel.values.T, kernel.scale, axis=1)
        read = _in_float if rounded.input_scale is None else _dequantised
        node.inputs[1] = read(editor, f"{layer.name}.weight", kernel)
        if layer.op == "MatMul":
            _shift_following_sum(editor, node, rounded)
        else:
            node.inputs = [*node.inputs[:2], _bias(editor, rounded)]
    return editor.finish()


def with_rounded_tensors(model: Model, tensors: Mapping[str, Rounded]) -> Model:
    """Store these initializers as int8, whatever reads them."""
    editor = GraphEditor(model)
    for name, rounded in tensors.items():
        stored = editor.tensor(name)
        restored = _in_float(editor, name, rounded)
        for node in list(stored.outputs):
            node.inputs = [restored if each is stored else each for each in node.inputs]
    return editor.finish()


def bias_steps(bias: Array, input_scale: float, weight_scale: Array) -> tuple[Array, Array]:
    """The bias of a layer that computes in int8, as int32, and its scale."""
    scale = np.float32(input_scale) * weight_scale.astype(np.float32)
    return np.clip(np.rint(bias / scale), -(2**31), 2**31 - 1).astype(np.int32), scale


def _in_float(editor: GraphEditor, name: str, rounded: Rounded) -> gs.Variable:
    values = editor.cast(editor.constant(f"{name}.int8", rounded.values), np.float32)
    return editor.op("Mul", values, editor.constant(f"{name}.scale", rounded.broadcast_scale))


def _dequantised(editor: GraphEditor, name: str, rounded: Rounded) -> gs.Variable:
    inputs = [
        editor.constant(f"{name}.{rounded.values.dtype}", rounded.values),
        editor.constant(f"{name}.scale", rounded.scale.astype(np.float32)),
    ]
    if rounded.values.dtype == np.int8:  # QGemm is formed only if the zero point is spelled out
        inputs.append(editor.constant(f"{name}.zero_point", np.zeros(len(rounded.scale), np.int8)))
    return editor.op("DequantizeLinear", *inputs, axis=rounded.axis)


def _bias(editor: GraphEditor, rounded: RoundedLayer) -> gs.Tensor:
    name = f"{rounded.layer.name}.bias"
    bias = rounded.layer.bias + rounded.shift
    if rounded.input_scale is None:
        return editor.constant(name, bias.astype(np.float32))
    return _dequantised(editor, name, Rounded(*bias_steps(bias, rounded.input_scale, rounded.kernel.scale)))


def _shift_following_sum(editor: GraphEditor, node: gs.Node, rounded: RoundedLayer) -> None:
    """A MatMul's bias is the Add after it. Without one the shift is dropped, and later layers make up for it."""
    output = node.outputs[0]
    reader = sole_reader(editor, output)
    for operand in reader.inputs if reader and reader.op == "Add" else ():
        if added := per_channel(editor, rounded.layer, operand):
            assert reader is not None
            bias = (added.values + rounded.shift.reshape(added.values.shape)).astype(np.float32)
            name = f"{rounded.layer.name}.bias"
            if rounded.fusable_bias and rounded.input_scale is not None:  # such a Gemm would run in float32
                editor.replace(reader.outputs[0], editor.op("Sub", output, editor.constant(name, -bias)))
            else:
                reader.inputs = [output, editor.constant(name, bias)]
            return
