"""QuantizeLinear and DequantizeLinear (QDQ) nodes around the layers that compute in int8.

ONNX Runtime fuses DequantizeLinear, an operator and QuantizeLinear into one integer kernel. A convolution needs both
its input and its output quantised for that. A linear layer needs only its input, and gives float32. Sums, pooling and
reshaping between integer layers stay in uint8 too, so that no conversion is paid there.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.graph.constants import Weight, weight
from lrx.graph.editor import GraphEditor, upstream
from lrx.graph.epilogue import sole_reader
from lrx.graph.layers import Layer
from lrx.graph.model import Model

_MOVING = {"MaxPool", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Slice", "Pad"}
_COMBINING = {"Add", "Concat", "AveragePool", "GlobalAveragePool"}


@dataclass(frozen=True)
class Range:
    """A uint8 value q stands for scale·(q − zero_point)."""

    scale: float
    zero_point: int

    def rounded(self, values: np.ndarray) -> np.ndarray:
        steps = np.clip(np.rint(values / np.float32(self.scale)), -self.zero_point, 255 - self.zero_point)
        return np.asarray(steps * np.float32(self.scale))


@dataclass(frozen=True)
class Placement:
    """Where the QDQ nodes go. Each quantised tensor maps to the tensor whose range it has, often itself."""

    everywhere: Mapping[str, str]  # the tensors that every reader gets as uint8
    at_layers: Mapping[str, str]  # those that only the integer layers get so
    ends: Mapping[str, str]  # by layer output: the tensor that follows it, after any rectifier
    links: Sequence[tuple[str, str]]  # (from, to) for each step that data takes in integer arithmetic

    @property
    def sources(self) -> dict[str, str]:
        return {**self.everywhere, **self.at_layers}


def place_quantisation(model: Model, layers: Sequence[Layer]) -> Placement:
    """For these `layers` to compute in int8. No convolution among them may end in an output of the model."""
    editor = GraphEditor(model)
    by_output = {layer.output: layer for layer in layers}
    nodes = upstream(editor.graph.outputs)
    useful = _ahead_of_layers(editor, nodes, by_output)
    everywhere: dict[str, str] = {}
    ends = {}
    links = []
    for node in nodes:
        output = node.outputs[0]
        end = after_rectifier(editor, output).name
        if layer := by_output.get(output.name):
            ends[layer.output] = end
            links += [(layer.input, layer.output), (layer.output, end)]
            everywhere |= {} if layer.linear else {end: end}
        elif _moves_values(editor, node) and node.inputs[0].name in everywhere and output.name in useful:
            everywhere[output.name] = everywhere[node.inputs[0].name]
            links.append((node.inputs[0].name, output.name))
        elif node.op in _COMBINING and end in useful and all(each.name in everywhere for each in node.inputs):
            everywhere[end] = end
            links += [(each.name, end) for each in node.inputs]
    at_layers = {layer.input: layer.input for layer in layers if layer.input not in everywhere}
    return Placement(everywhere, at_layers, ends, links)


def with_quantised_activations(model: Model, layers: Sequence[Layer], ranges: Mapping[str, Range]) -> Model:
    """The weights stay in float32; `qdq_weights` replaces them. A tensor T's uint8 form is named by `uint8_name`."""
    placement = place_quantisation(model, layers)
    editor = GraphEditor(model)
    integer = {layer.output for layer in layers}
    for name, source in placement.sources.items():
        tensor = editor.tensor(name)
        readers = [node for node in tensor.outputs if name in placement.everywhere or node.outputs[0].name in integer]
        scale = editor.constant(f"{name}.scale", np.array(ranges[source].scale, np.float32))
        zero_point = editor.constant(f"{name}.zero_point", np.array(ranges[source].zero_point, np.uint8))
        quantised = editor.op("QuantizeLinear", tensor, scale, zero_point)
        quantised.name = editor.unique(uint8_name(name))
        for node in {id(node): node for node in readers}.values():
            if node.op == "Shape":
                fed = quantised
            elif node.op in ("Conv", "ConvTranspose", "Gemm") and node.outputs[0].name not in integer:
                fed = _dequantised_by_hand(editor, quantised, ranges[source])
            else:
                fed = editor.op("DequantizeLinear", quantised, scale, zero_point)
            node.inputs = [fed if each is tensor else each for each in node.inputs]
    return editor.finish()


def uint8_name(tensor: str) -> str:
    return f"{tensor}.uint8"


def after_rectifier(editor: GraphEditor, tensor: gs.Tensor) -> gs.Tensor:
    """The output of the ReLU or ReLU6 that alone reads `tensor`, which quantisation then does for free."""
    node = sole_reader(editor, tensor)
    if node and node.op == "Clip" and len(node.inputs) > 1 and node.inputs[1].name:
        floor = weight(editor, node.inputs[1])
        return node.outputs[0] if isinstance(floor, Weight) and not floor.values.any() else tensor
    return node.outputs[0] if node and node.op == "Relu" else tensor


def _dequantised_by_hand(editor: GraphEditor, quantised: gs.Tensor, found: Range) -> gs.Variable:
    """Behind a DequantizeLinear, ONNX Runtime would round a float layer's weights itself, with one scale for all."""
    steps = editor.op("Sub", editor.cast(quantised, np.float32), np.array(found.zero_point, np.float32))
    return editor.op("Mul", steps, np.array(found.scale, np.float32))


def _moves_values(editor: GraphEditor, node: gs.Node) -> bool:
    """Whether the node only selects or rearranges values, or pads them with zeros."""
    if node.op == "Pad" and len(node.inputs) > 2 and node.inputs[2].name:
        filler = weight(editor, node.inputs[2])
        return isinstance(filler, Weight) and not filler.values.any()
    return node.op in _MOVING and len(node.outputs) == 1


def _ahead_of_layers(editor: GraphEditor, nodes: list[gs.Node], integer: Collection[str]) -> set[str]:
    """The tensors that reach an integer layer through integer operators alone. A model's output is never one."""
    useful = set()
    for node in reversed(nodes):
        output = node.outputs[0]
        if output.name in integer or (_moves_values(editor, node) and output.name in useful):
            useful.add(node.inputs[0].name)
        elif node.op in _COMBINING and after_rectifier(editor, output).name in useful:
            useful.update(each.name for each in node.inputs)
    return useful - {tensor.name for tensor in editor.graph.outputs}
