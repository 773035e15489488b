"""The linear, convolution and BatchNorm layers of a graph, under their PyTorch names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.constants import Weight, dependents, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, nested_nodes
from lrx.graph.names import UniqueNames, module_path, path_before_quantising
from lrx.graph.quantised import INTEGER_LAYERS, PACKED_LAYERS, Quantised, quantised_weight

_LINEAR = ("Gemm", "MatMul")
_WEIGHTED = {**dict.fromkeys((*_LINEAR, "Conv", "ConvTranspose"), 1), **INTEGER_LAYERS, **PACKED_LAYERS}  # its input
_FLOAT_NAMES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_NORM = "BatchNormalization"
_NESTED = "it is inside an If, Loop or Scan body"


@dataclass(frozen=True, eq=False)
class Layer:
    """A Gemm, MatMul or convolution. Its output's name identifies it in edited models too."""

    name: str
    op: str
    input: str
    output: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    weight: Weight | None = None
    skip_reason: str | None = None  # why it cannot be factorised
    bias: Array | None = None  # [outputs], all that the node adds; None if that is computed or differs by row
    quantised: Quantised | None = None  # in place of `weight`

    @property
    def linear(self) -> bool:
        return "Conv" not in self.op

    @property
    def shared(self) -> bool:
        """Whether another node reads its weights too."""
        return self.weight is not None and self.weight.shared

    @property
    def kernel(self) -> Array:
        """The weights as [outputs, inputs, *window], without Gemm's alpha."""
        assert self.weight is not None
        return self.weight.values.T if self._transposed else self.weight.values

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `kernel`, or () if the weights are not known."""
        stored = self.weight.values.shape if self.weight else self.quantised.shape if self.quantised else ()
        return stored[::-1] if self._transposed else stored

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.shape else 0

    @property
    def precision(self) -> str | None:
        """What it computes in, such as "int8". With "int8 weights" they are only stored so."""
        if self.weight is None:
            return self.quantised.precision if self.quantised else None
        stored, read = self.weight.values.dtype, self.weight.dtype
        return f"{_FLOAT_NAMES[stored.name]} weights" if stored.itemsize < read.itemsize else _FLOAT_NAMES[read.name]

    @property
    def _transposed(self) -> bool:
        return self.linear and not self.attrs.get("transB")


@dataclass(frozen=True, eq=False)
class Norm:
    """A BatchNormalization: y = gamma·(x − mean)/√(var + epsilon) + beta."""

    name: str
    input: str
    output: str
    epsilon: float = 1e-5
    weights: tuple[Weight, ...] = ()  # gamma, beta, mean, var
    skip_reason: str | None = None  # why its statistics cannot be replaced

    @property
    def parameters(self) -> list[Array]:
        """gamma, beta, mean and var, in float64."""
        return [each.values.astype(np.float64) for each in self.weights]

    @property
    def channels(self) -> int:
        return self.weights[0].values.size if self.weights else 0

    @property
    def keys(self) -> tuple[str, str]:
        """The names of its mean and variance, as inputs of an MCBN model and in a statistics file."""
        return f"{self.name}.mean", f"{self.name}.var"

    def affine(self, mean: Array, var: Array) -> tuple[Array, Array]:
        """The scale and shift that it applies with these statistics, [..., channels]."""
        gamma, beta, _, _ = self.parameters
        scale = gamma / np.sqrt(var.astype(np.float64) + self.epsilon)
        return scale, beta - mean * scale


Named = TypeVar("Named", Layer, Norm)


def inlined(model: Model) -> Model:
    """`model` with its local functions inlined, if any of them holds a layer."""
    if not any(node.op_type in (*_WEIGHTED, _NORM) for function in model.proto.functions for node in function.node):
        return model
    return Model(onnx.inliner.inline_local_functions(model.proto), model.blobs)


def find_layers(model: Model) -> list[Layer]:
    """Every layer with weights, in running order. A product of two activations, as in attention, is not one."""
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    names = UniqueNames()
    layers = []
    for node in editor.graph.nodes:
        operands = (node.inputs[0], node.inputs[_WEIGHTED[node.op]]) if node.op in _WEIGHTED else ()
        if operands and ("Conv" in node.op or not all(tensor.name in varying for tensor in operands)):
            layers.append(_layer(editor, node, varying, names))
        for inner in nested_nodes(editor.origin(node)):
            if inner.op_type in _WEIGHTED:
                name = names.take(module_path(inner, inner.input[1]))
                layers.append(Layer(name, inner.op_type, "", "", skip_reason=_NESTED))
    return layers


def find_norms(model: Model) -> list[Norm]:
    """Every BatchNormalization, in running order."""
    editor = GraphEditor(model)
    # A norm's name is avoided if the model already has a tensor named like one of its `Norm.keys`.
    names = UniqueNames(name.rpartition(".")[0] for name in editor.tensors if name.endswith((".mean", ".var")))
    norms = []
    for node in editor.graph.nodes:
        if node.op == _NORM:
            name = names.take(module_path(editor.origin(node), node.inputs[1].name))
            norms.append(norm_at(editor, node, name))
        for inner in nested_nodes(editor.origin(node)):
            if inner.op_type == _NORM:
                name = names.take(module_path(inner, inner.input[1]))
                norms.append(Norm(name, "", "", skip_reason=_NESTED))
    return norms


def norm_at(editor: GraphEditor, node: gs.Node, name: str) -> Norm:
    """The description of one BatchNormalization node."""
    found = [weight(editor, tensor) for tensor in node.inputs[1:5]]
    skip_reason = next((reason for reason in found if isinstance(reason, str)), None)
    if node.attrs.get("training_mode") or sum(bool(tensor.name) for tensor in node.outputs) > 1:
        skip_reason = "it was exported in training mode"
    if not node.attrs.get("spatial", 1):
        skip_reason = "it keeps statistics for each position"
    weights = () if skip_reason else tuple(each for each in found if isinstance(each, Weight))
    return Norm(name, node.inputs[0].name, node.outputs[0].name, node.attrs.get("epsilon", 1e-5), weights, skip_reason)


def matching(layers: Sequence[Named], globs: Sequence[str], flag: str) -> list[Named]:
    """The layers whose names match any of the globs. A glob that matches no layer is an error."""

    def matches(layer: Named, glob: str) -> bool:
        return layer.name == glob or fnmatchcase(layer.name, glob)

    for glob in globs:
        if not any(matches(layer, glob) for layer in layers):
            raise LrxError(f"{flag} {glob}: matches no layer. `lrx inspect` lists their names.")
    return [layer for layer in layers if any(matches(layer, glob) for glob in globs)]


def _layer(editor: GraphEditor, node: gs.Node, varying: set[str], names: UniqueNames) -> Layer:
    operand = node.inputs[_WEIGHTED[node.op]]
    found: Weight | str = weight(editor, operand)
    quantised = quantised_weight(editor, node, operand)
    if quantised or node.op in (*INTEGER_LAYERS, *PACKED_LAYERS):
        found = "its weights are quantised"
    elif node.op in _LINEAR and node.inputs[1].name in varying:
        found = "its constant is the left operand"
    elif isinstance(found, Weight) and node.op in _LINEAR and found.values.ndim != 2:
        found = "its weights are not a matrix"
    elif isinstance(found, Weight) and not found.values.size:
        found = "its weights are empty"
    weight_name = found.source if isinstance(found, Weight) else operand.name
    origin = editor.origin(node)
    name = names.take(
        path_before_quantising(origin, quantised.source) if quantised else module_path(origin, weight_name)
    )
    layer = Layer(name, node.op, node.inputs[0].name, node.outputs[0].name, dict(node.attrs))
    if isinstance(found, str):
        return replace(layer, skip_reason=found, quantised=quantised)
    layer = replace(layer, weight=found)
    if node.op == "ConvTranspose":
        return replace(layer, skip_reason="it is a transposed convolution")
    if node.inputs[0].name not in varying:
        return replace(layer, skip_reason="its input is a constant")
    layer = replace(layer, bias=_bias(editor, node, layer.shape[0]))
    if node.attrs.get("group", 1) > 1:
        return replace(layer, skip_reason="it is a grouped or depthwise convolution")
    return layer


def _bias(editor: GraphEditor, node: gs.Node, outputs: int) -> Array | None:
    if len(node.inputs) < 3 or not node.inputs[2].name:
        return np.zeros(outputs)
    found = weight(editor, node.inputs[2])
    if isinstance(found, str) or math.prod(found.values.shape[:-1]) != 1:
        return None
    return np.broadcast_to(found.values.astype(np.float64).ravel() * node.attrs.get("beta", 1.0), outputs)
