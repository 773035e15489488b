"""Replace a layer by a low-rank pair.

y = Wx + b becomes y = U(Ax) + b: the first half has no bias, and the second keeps the original one. A convolution
splits in one of two forms:

    channel   kh×kw down to k channels, then 1×1
    spatial   kh×1 down to k channels, then 1×kw

With no bias in the first half, zero padding in the second is exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.errors import LrxError
from lrx.core.tasks import Choice
from lrx.core.tensors import Array
from lrx.graph.constants import Weight
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import norm_after, per_channel, sole_reader
from lrx.graph.layers import Layer, Norm
from lrx.graph.model import Model

_Shared = dict[tuple[object, ...], list[tuple[Array, gs.Tensor]]]  # the factors stored so far, by weight and type


class Form(Choice):
    CHANNEL = "channel"  # also the one form of a linear layer
    SPATIAL = "spatial"


@dataclass(frozen=True, eq=False)
class OutputChange:
    """How fitting changed the mean and variance of each output channel, before `Factors.shift` is added."""

    mean: Array  # new − old
    old_var: Array
    new_var: Array


@dataclass(frozen=True, eq=False)
class Factors:
    """What takes a layer's place: two kernels, or one for a refitted layer, each as [outputs, inputs, *window]."""

    layer: Layer
    kernels: tuple[Array, ...]
    form: Form = Form.CHANNEL
    shift: Array | None = None  # [outputs], added to the layer's output
    output_change: OutputChange | None = None

    def at(self, output: str) -> "Factors":
        """The same factors, for the copy of the layer that computes `output`."""
        return replace(self, layer=replace(self.layer, output=output))


def replace_layers(model: Model, replacements: Iterable[Factors]) -> Model:
    """A new model with each layer replaced. Tensors outside the layers keep their names.

    Layers that shared a weight also share its factors, where those are the same.
    """
    editor = GraphEditor(model)
    shared: _Shared = {}
    for factors in replacements:
        output = editor.tensor(factors.layer.output)
        node = output.inputs[0]
        bias = _shifted_bias(editor, node, factors)
        editor.replace(output, _add_replacement(editor, node, factors, bias, shared))
    return editor.finish()


def _add_replacement(
    editor: GraphEditor, node: gs.Node, factors: Factors, bias: gs.Tensor | None, shared: _Shared
) -> gs.Variable:
    """Add the nodes that take the place of `node`, and return their output."""
    layer = factors.layer
    x = node.inputs[0]
    assert layer.weight is not None
    names = [f"{layer.name}.first", f"{layer.name}.second"] if len(factors.kernels) == 2 else [layer.name]
    if len(names) == 1:
        editor.free_name(node.name)
    for name, kernel, attrs in zip(names, factors.kernels, _attributes(factors), strict=True):
        stored = _store_factor(
            editor, f"{name}.weight", kernel.T if layer.op == "MatMul" else kernel, layer.weight, shared
        )
        if bias is not None and not any(bias is old for old in node.inputs):
            attrs.pop("beta", None)  # a new bias already includes beta
        biases = [bias] if bias is not None and name == names[-1] and layer.op != "MatMul" else []
        x = editor.op(layer.op, x, stored, *biases, name=name, **attrs)
    return editor.op("Add", x, bias) if bias is not None and layer.op == "MatMul" else x


def _store_factor(editor: GraphEditor, name: str, values: Array, like: Weight, shared: _Shared) -> gs.Tensor:
    """Store a factor of the weight `like`, or reuse an equal factor stored for another layer that shares it."""
    earlier = shared.setdefault((like.source, like.values.dtype, like.dtype), []) if like.shared else []
    for known, tensor in earlier:
        if np.array_equal(known, values):
            return tensor
        if values.ndim == 2 and np.array_equal(known.T, values):  # a Gemm and a MatMul hold it in opposite ways
            return editor.op("Transpose", tensor, perm=[1, 0])
    stored = _store_like(editor, name, values, like)
    earlier.append((values, stored))
    return stored


def _attributes(factors: Factors) -> list[dict[str, Any]]:
    """The attributes of each new node."""
    attrs = dict(factors.layer.attrs)
    single = len(factors.kernels) == 1
    if factors.layer.op == "MatMul":
        return [{}] * len(factors.kernels)
    if factors.layer.op == "Gemm":
        attrs["transB"] = 1
        if single:
            return [attrs]
        first = {"transA": attrs.pop("transA")} if "transA" in attrs else {}
        return [first | {"transB": 1}, attrs]
    halves = [attrs] if single else [attrs, {}]
    if factors.form is Form.SPATIAL:
        halves = [_one_axis(attrs, 0), _one_axis(attrs, 1)]
    return [half | {"kernel_shape": k.shape[2:]} for half, k in zip(halves, factors.kernels, strict=True)]


def _one_axis(attrs: dict[str, Any], axis: int) -> dict[str, Any]:
    """A 2-D convolution's attributes, with no stride, dilation or padding except along `axis`."""
    neutral = {"strides": 1, "dilations": 1, "pads": 0}
    return attrs | {
        key: [value if index % 2 == axis else neutral[key] for index, value in enumerate(attrs[key])]
        for key in neutral
        if key in attrs
    }


def _shifted_bias(editor: GraphEditor, node: gs.Node, factors: Factors) -> gs.Tensor | None:
    """Apply `factors.shift`, and return the bias input for the new layer.

    The shift goes into a BatchNorm or an Add that follows the layer if there is one, so that no bias need be added.
    """
    layer = factors.layer
    shift = factors.shift
    bias = node.inputs[2] if len(node.inputs) > 2 and node.inputs[2].name else None
    assert layer.weight is not None
    if shift is None:
        return bias
    output = node.outputs[0]
    reader = sole_reader(editor, output)
    if factors.output_change and (norm := norm_after(editor, layer, output)):
        _update_norm(editor, reader, norm, shift, factors.output_change)
        return bias
    if reader and reader.op == "Add":
        for index, operand in enumerate(reader.inputs):
            if added := per_channel(editor, layer, operand):
                moved = added.values + shift.reshape(added.values.shape)
                reader.inputs[index] = _store_like(editor, f"{layer.name}.bias", moved, added)
                return bias
    return _store_like(editor, f"{layer.name}.bias", layer.bias + shift, layer.weight)


def _update_norm(editor: GraphEditor, node: gs.Node, norm: Norm, shift: Array, change: OutputChange) -> None:
    """Update a BatchNorm's running statistics to match its changed input. Apart from `shift`, it computes the same.

    MCBN replaces those statistics by a batch's own, which works only if they describe the input.
    """
    _, _, mean, var = norm.parameters
    scale, offset = norm.affine(mean, var)
    ratio = (change.new_var + norm.epsilon) / (change.old_var + norm.epsilon)
    mean = mean + change.mean
    var = np.maximum((var + norm.epsilon) * ratio - norm.epsilon, 0)
    gamma = scale * np.sqrt(var + norm.epsilon)
    beta = offset + scale * (mean + shift)
    for index, (values, like) in enumerate(zip((gamma, beta, mean, var), norm.weights, strict=True), start=1):
        if not like.shared:
            editor.free_name(like.source)
        node.inputs[index] = _store_like(editor, like.source, values, like)


def _store_like(editor: GraphEditor, name: str, values: Array, like: Weight) -> gs.Tensor:
    """Store `values` in the precision of the weight that they replace."""
    with np.errstate(over="ignore"):
        narrowed = values.astype(like.values.dtype, order="C")
    if not np.isfinite(narrowed).all():
        raise LrxError(f"{name}: the new weights do not fit in {narrowed.dtype}. Export the model in float32.")
    stored = editor.constant(name, narrowed)
    return stored if narrowed.dtype == like.dtype else editor.cast(stored, like.dtype)
