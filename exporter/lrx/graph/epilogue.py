"""Finding a layer's epilogue: the per-channel scaling, residual addition and ReLU-like activation that follow it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.constants import Weight, dependents, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Layer, Norm, norm_at
from lrx.graph.model import Model

_RECTIFIERS = {"Relu", "LeakyRelu", "Gelu", "HardSwish", "Mish", "Swish", "com.microsoft::Gelu"}


@dataclass(frozen=True, eq=False)
class Epilogue:
    """end = scale·(the layer's output) + a constant + shortcut."""

    scale: Array  # [outputs]
    end: str
    shortcut: str | None
    rectified: bool  # whether `end` is read only by an activation, such as ReLU, that suppresses negative values

    @property
    def channel_weights(self) -> Array:
        """How much an error in each channel matters. This is `scale`, kept away from zero so that it can divide."""
        floor = 1e-4 * (np.abs(self.scale).max() or 1.0)
        return np.where(np.abs(self.scale) < floor, floor, self.scale)


def epilogues(model: Model, layers: Sequence[Layer]) -> list[Epilogue]:
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    return [epilogue_of(editor, layer, varying) for layer in layers]


def epilogue_of(editor: GraphEditor, layer: Layer, varying: set[str]) -> Epilogue:
    """The epilogue of one layer. `varying` names the tensors that depend on the model's input."""
    tensor = editor.tensor(layer.output)
    scale = np.ones(layer.shape[0])
    shortcut = None
    while (node := sole_reader(editor, tensor)) and shortcut is None:
        others = [each for each in node.inputs if each is not tensor]
        if norm := norm_after(editor, layer, tensor):
            scale = scale * norm.affine(*norm.parameters[2:])[0]
        elif node.op == "Add" and others:
            shortcut = others[0].name if others[0].name in varying else None
        elif node.op == "Mul" and others and (factor := per_channel(editor, layer, others[0])):
            scale = scale * factor.values.astype(np.float64).ravel()
        else:
            break
        tensor = node.outputs[0]
    return Epilogue(scale, tensor.name, shortcut, _rectified(editor, tensor))


def sole_reader(editor: GraphEditor, tensor: gs.Tensor) -> gs.Node | None:
    """The node that reads `tensor`, if there is exactly one and the tensor is not an output of the model."""
    is_output = any(tensor is output for output in editor.graph.outputs)
    return tensor.outputs[0] if len(tensor.outputs) == 1 and not is_output else None


def norm_after(editor: GraphEditor, layer: Layer, tensor: gs.Tensor) -> Norm | None:
    """The BatchNorm that is the only reader of `tensor`, if it normalises the layer's output channels."""
    node = sole_reader(editor, tensor)
    if node is None or node.op != "BatchNormalization" or layer.op == "MatMul":  # its channels may not be axis 1
        return None
    norm = norm_at(editor, node, node.name or layer.name)
    return None if norm.skip_reason else norm


def per_channel(editor: GraphEditor, layer: Layer, tensor: gs.Tensor) -> Weight | None:
    """The weight behind `tensor`, if it holds one number for each of the layer's output channels."""
    found = weight(editor, tensor)
    channels = layer.shape[0]
    expected = (channels, *[1] * (len(layer.shape) - 2))
    if isinstance(found, Weight) and found.values.size == channels and found.values.shape[-len(expected) :] == expected:
        return found
    return None


def _rectified(editor: GraphEditor, tensor: gs.Tensor) -> bool:
    if node := sole_reader(editor, tensor):
        floor = weight(editor, node.inputs[1]) if node.op == "Clip" and len(node.inputs) > 1 else None
        return node.op in _RECTIFIERS or (isinstance(floor, Weight) and not floor.values.any())
    # x·sigmoid(x), and GELU spelled out as x·(1 + erf(x/√2))/2
    readers = {node.op for node in tensor.outputs}
    further = {reader.op for node in tensor.outputs for reader in node.outputs[0].outputs}
    return readers == {"Mul", "Sigmoid"} or (readers <= {"Mul", "Div"} and "Erf" in further)
