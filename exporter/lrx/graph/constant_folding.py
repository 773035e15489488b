"""Storing the weights of layers and BatchNorms as plain initializers, where a model computes them or takes them in."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import TensorProto, helper

from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import behind_views, dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.extraction import extract
from lrx.graph.model import FLOATS, LARGE, Model, subgraphs
from lrx.graph.traversal import upstream

_WEIGHTED = ("Gemm", "MatMul", "Conv", "ConvTranspose", "BatchNormalization")
_NOT_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "Quantize", "Dequantize", "Round", "Bit", "::")
_FILLERS = ("ConstantOfShape", "Expand", "Tile", "Pad", "Concat")
_UNQUANTISED = (*FLOATS, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)  # the integers are shapes and indices


def without_weight_inputs(model: Model) -> Model:
    """`model` without its layers' weights in its list of inputs. Other inputs that have a default value are kept."""
    listed = {value.name for value in model.proto.graph.input} & model.initializers.keys()
    if not listed or model.proto.ir_version < 4:  # these versions list every initializer, yet treat it as constant
        return model
    editor = GraphEditor(model)
    weights = _weight_operands(editor)
    names = {tensor.name for tensor in (*weights, *(tensor for node in upstream(weights) for tensor in node.inputs))}
    if not names & listed:
        return model
    for name in names:
        editor.remove_optional_input(name)
    return editor.finish()


def with_weights_folded(model: Model, evaluate: Callable[[Model], Feeds]) -> Model:
    """`model` with the result stored wherever constant operators compute a weight.

    `evaluate` runs a model that has no inputs. Quantised weights stay as they are, and so do those that would take
    more room once stored.
    """
    editor = GraphEditor(model)
    outputs = {spec.name for spec in model.outputs}
    computed = [behind_views(tensor)[0] for tensor in _weight_operands(editor)]
    computations = {
        tensor.name: upstream([tensor])
        for tensor in computed
        if tensor.inputs and tensor.inputs[0].op != "Constant" and tensor.name not in outputs
    }
    computations = {name: nodes for name, nodes in computations.items() if _foldable(editor, nodes)}
    values = evaluate(extract(model, list(computations))) if computations else {}
    computations = {
        name: nodes
        for name, nodes in computations.items()
        if name in values and _no_larger(editor, nodes, values[name])
    }
    while blocked := _with_shared_sources(editor, computations):
        computations = {name: nodes for name, nodes in computations.items() if name not in blocked}
    narrowed = {name: _narrowed(editor, nodes, values[name]) for name, nodes in computations.items()}
    for name, stored in narrowed.items():
        _store(editor, editor.tensor(name), stored, values[name].dtype)
    return editor.finish() if narrowed else model


def _weight_operands(editor: GraphEditor) -> list[gs.Tensor]:
    """The weights, biases and statistics that layers and BatchNorms apply to something computed from the input."""
    varying = dependents(editor, editor.graph.inputs)
    layers = (node for node in editor.graph.nodes if node.op in _WEIGHTED and node.inputs[0].name in varying)
    return [tensor for node in layers for tensor in node.inputs[1:] if tensor.name and tensor.name not in varying]


def _sources(editor: GraphEditor, nodes: Iterable[gs.Node]) -> dict[str, onnx.TensorProto]:
    """The stored tensors that `nodes` compute from."""
    stored = editor.source.initializers
    sources: dict[str, onnx.TensorProto] = {}
    for node in nodes:
        sources |= {tensor.name: stored[tensor.name] for tensor in node.inputs if tensor.name in stored}
        if node.op == "Constant" and "value" in node.attrs:
            sources[node.outputs[0].name] = node.attrs["value"]
    return sources


def _foldable(editor: GraphEditor, nodes: list[gs.Node]) -> bool:
    if any(word in node.op for node in nodes for word in _NOT_FOLDED):
        return False
    if any(True for node in nodes for _ in subgraphs(editor.origin(node))):
        return False
    return all(tensor.data_type in _UNQUANTISED for tensor in _sources(editor, nodes).values())


def _no_larger(editor: GraphEditor, nodes: list[gs.Node], values: Array) -> bool:
    """Whether `values` take no more room than what they are computed from, unlike a product of two thin matrices.

    A small weight is always folded, and so is one that is only padded, repeated or joined.
    """
    stored = sum(math.prod(each.dims) for each in _sources(editor, nodes).values() if each.data_type in FLOATS)
    filled = any(node.op in _FILLERS for node in nodes)
    return values.dtype.kind == "f" and (filled or values.nbytes < LARGE or values.size <= stored)


def _with_shared_sources(editor: GraphEditor, computations: dict[str, list[gs.Node]]) -> set[str]:
    """The weights that are computed from a large tensor with other readers. Folding them would store it twice."""
    needed = set()
    waiting = list(editor.graph.outputs) if computations else []
    while waiting:
        tensor = waiting.pop()
        if tensor.name not in needed and tensor.name not in computations:
            needed.add(tensor.name)
            waiting += [operand for producer in tensor.inputs for operand in producer.inputs]
    return {
        name
        for name, nodes in computations.items()
        if any(
            source in needed and 4 * math.prod(each.dims) >= LARGE for source, each in _sources(editor, nodes).items()
        )
    }


def _narrowed(editor: GraphEditor, nodes: list[gs.Node], values: Array) -> Array:
    """`values` in the type of their largest source, such as float16, if that loses nothing."""
    sources = [each for each in _sources(editor, nodes).values() if each.data_type in FLOATS]
    if not sources:
        return values
    dtype = helper.tensor_dtype_to_np_dtype(max(sources, key=lambda each: math.prod(each.dims)).data_type)
    if dtype.itemsize >= values.itemsize:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow.astype(values.dtype), values) else values


def _store(editor: GraphEditor, tensor: gs.Tensor, values: Array, dtype: np.dtype[Any]) -> None:
    """Let the readers of `tensor` read the stored `values`, under the same name and in the type `dtype`."""
    if values.dtype == dtype:
        editor.store({tensor.name: values})
    else:
        editor.detach(tensor)
        editor.replace(tensor, editor.cast(editor.constant(tensor.name, values), dtype))
