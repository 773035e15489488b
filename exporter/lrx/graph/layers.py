"""The linear, convolution and BatchNorm layers of a graph, under their PyTorch names."""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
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

_LINEAR = ("Gemm", "MatMul")
_QUANTISED = ("MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv", "com.microsoft::MatMulNBits")
_WEIGHTED = (*_LINEAR, "Conv", "ConvTranspose", *_QUANTISED)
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
        transposed = self.op == "MatMul" or (self.op == "Gemm" and not self.attrs.get("transB"))
        return self.weight.values.T if transposed else self.weight.values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.kernel.shape if self.weight else ()

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.weight else 0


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
    varying, names = dependents(editor, editor.graph.inputs), _Names()
    layers = []
    for node in editor.graph.nodes:
        if node.op in _WEIGHTED and not (node.op in _LINEAR and all(t.name in varying for t in node.inputs[:2])):
            layers.append(_layer(editor, node, varying, names))
        for inner in nested_nodes(editor.origin(node)):
            if inner.op_type in _WEIGHTED:
                layers.append(Layer(names.of(inner, inner.input[1]), inner.op_type, "", "", skip_reason=_NESTED))
    return layers


def find_norms(model: Model) -> list[Norm]:
    """Every BatchNormalization, in running order."""
    editor, names, norms = GraphEditor(model), _Names(), []
    names.avoid(name.rpartition(".")[0] for name in editor.tensors if name.endswith((".mean", ".var")))  # see Norm.keys
    for node in editor.graph.nodes:
        if node.op == _NORM:
            norms.append(norm_at(editor, node, names.of(editor.origin(node), node.inputs[1].name)))
        for inner in nested_nodes(editor.origin(node)):
            if inner.op_type == _NORM:
                norms.append(Norm(names.of(inner, inner.input[1]), "", "", skip_reason=_NESTED))
    return norms


def norm_at(editor: GraphEditor, node: gs.Node, name: str) -> Norm:
    found = [weight(editor, tensor) for tensor in node.inputs[1:5]]
    skip_reason = next((reason for reason in found if isinstance(reason, str)), None)
    if node.attrs.get("training_mode") or sum(bool(tensor.name) for tensor in node.outputs) > 1:
        skip_reason = "it was exported in training mode"
    if not node.attrs.get("spatial", 1):
        skip_reason = "it keeps statistics for each position"
    weights = () if skip_reason else tuple(each for each in found if isinstance(each, Weight))
    return Norm(name, node.inputs[0].name, node.outputs[0].name, node.attrs.get("epsilon", 1e-5), weights, skip_reason)


def matching(layers: Sequence[Named], globs: Sequence[str], flag: str) -> list[Named]:
    """The layers that any glob names. A glob that names none is a mistake."""

    def matches(layer: Named, glob: str) -> bool:
        return layer.name == glob or fnmatchcase(layer.name, glob)

    for glob in globs:
        if not any(matches(layer, glob) for layer in layers):
            raise LrxError(f"{flag} {glob}: matches no layer. `lrx inspect` lists their names.")
    return [layer for layer in layers if any(matches(layer, glob) for glob in globs)]


def _layer(editor: GraphEditor, node: gs.Node, varying: set[str], names: "_Names") -> Layer:
    found: Weight | str = weight(editor, node.inputs[1])
    if node.op in _QUANTISED:
        found = "its weights are quantised"
    elif node.op in _LINEAR and node.inputs[1].name in varying:
        found = "its constant is the left operand"
    elif isinstance(found, Weight) and node.op in _LINEAR and found.values.ndim != 2:
        found = "its weights are not a matrix"
    elif isinstance(found, Weight) and not found.values.size:
        found = "its weights are empty"
    name = names.of(editor.origin(node), found.source if isinstance(found, Weight) else node.inputs[1].name)
    place = (name, node.op, node.inputs[0].name, node.outputs[0].name, dict(node.attrs))
    if isinstance(found, str):
        return Layer(*place, skip_reason=found)
    if node.op == "ConvTranspose":
        return Layer(*place, found, "it is a transposed convolution")
    if node.attrs.get("group", 1) > 1:
        return Layer(*place, found, "it is a grouped or depthwise convolution")
    if node.inputs[0].name not in varying:
        return Layer(*place, found, "its input is a constant")
    layer = Layer(*place, found)
    return replace(layer, bias=_bias(editor, node, layer.shape[0]))


def _bias(editor: GraphEditor, node: gs.Node, outputs: int) -> Array | None:
    if len(node.inputs) < 3 or not node.inputs[2].name:
        return np.zeros(outputs)
    found = weight(editor, node.inputs[2])
    if isinstance(found, str) or math.prod(found.values.shape[:-1]) != 1:
        return None
    return np.broadcast_to(found.values.astype(np.float64).ravel() * node.attrs.get("beta", 1.0), outputs)


class _Names:
    """Gives each layer a name of its own, as near to PyTorch's as the exporter left it."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def avoid(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def of(self, node: onnx.NodeProto, weight_name: str) -> str:
        wanted = name = _module_path(node, weight_name)
        count = 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name


def _module_path(node: onnx.NodeProto, weight_name: str) -> str:
    if node.name and not re.match(r"/|node_|n\d+$|[A-Z]\w*_\d+$", node.name):  # not an exporter's invention
        return node.name
    if weight_name.endswith(".weight"):
        return weight_name.removesuffix(".weight")
    for entry in node.metadata_props:
        # "['', 'layer1', 'layer1.0.fc', 'linear_2']": the module comes just before the operator
        if entry.key == "pkg.torch.onnx.name_scopes" and re.fullmatch(r"\[('[^'\\\n]*'(, )?)+\]", entry.value):
            scopes = ast.literal_eval(entry.value)
            if len(scopes) > 1 and scopes[-2]:
                return str(scopes[-2])
    # "/layer1/layer1.0/fc/MatMul": a child of a Sequential repeats its parent's name
    scopes = node.name.split("/")[1:-1]
    kept = [scope for scope, after in zip(scopes, [*scopes[1:], ""], strict=False) if not after.startswith(f"{scope}.")]
    return ".".join(kept) or node.name or node.output[0]
