"""Storing each weight once, under its PyTorch name, in the layout in which its layer reads it."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.bodies import edit_every_graph
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, nested_nodes
from lrx.graph.names import UniqueNames
from lrx.pytorch.exporting.tidying.layer_names import Owners, all_nodes


def stored_values(editor: GraphEditor, tensor: gs.Tensor) -> Array | None:
    """The values of an initializer or of a Constant node's output. None for any other tensor."""
    if isinstance(tensor, gs.Constant):
        return tensor.values
    if tensor.inputs:
        stored = tensor.inputs[0].attrs.get("value") if tensor.inputs[0].op == "Constant" else None
    else:
        stored = editor.source.initializers.get(tensor.name)
    return None if stored is None else editor.source.values(stored)


def store(tensor: gs.Variable, values: Array) -> None:
    """Make `tensor` an initializer, in place of whatever computed it."""
    tensor.inputs.clear()
    tensor.to_constant(np.asarray(values, order="C"))


def with_plain_weights(model: Model, owners: Owners) -> tuple[Model, set[str]]:
    """`model` with its constants and weights as initializers, and the outputs of the Transposes of tied weights."""
    editor = GraphEditor(model)
    outputs = {tensor.name for tensor in editor.graph.outputs}
    computed = [name for node in all_nodes(model) for name in node.output]
    names = UniqueNames([*computed, *(spec.name for spec in model.inputs)])
    for name, tensor in editor.tensors.items():
        if name not in outputs and (values := stored_values(editor, tensor)) is not None:
            store(tensor, values)
            if name in owners:
                tensor.name = names.take(owners[name][0])
    tied = _store_rearranged(editor, outputs)
    return editor.finish(prune=True), tied


def _store_rearranged(editor: GraphEditor, outputs: set[str]) -> set[str]:
    """Store a transposed or split weight as such: once, however many layers use it.

    A weight that is also read as it stands, such as a tied embedding, keeps its Transpose. Returns their outputs.
    """
    tied = set()
    stored: dict[tuple[str, ...], list[gs.Tensor]] = {}
    for node in editor.graph.nodes:
        if node.op not in ("Transpose", "Split") or any(tensor.name in outputs for tensor in node.outputs):
            continue
        if not all(isinstance(tensor, gs.Constant) for tensor in node.inputs):
            continue
        if node.op == "Transpose" and len(_layouts(node.inputs[0])) > 1:
            tied.add(node.outputs[0].name)
            continue
        recipe = (node.op, str(node.attrs), *(tensor.name for tensor in node.inputs))
        if recipe in stored:
            for duplicate, first in zip(node.outputs, stored[recipe], strict=True):
                _redirect_readers(duplicate, first)
        else:
            stored[recipe] = list(node.outputs)
            for tensor, values in zip(stored[recipe], _rearranged(node), strict=True):
                store(tensor, values)
    return tied


def _layouts(weight: gs.Constant) -> set[str]:
    """The layouts in which the values are read: a Transpose's attributes, or "" for as they stand."""
    readers = [node for node in weight.outputs if node.op not in ("Shape", "Size")]
    readers = [node for node in readers if node.op != "CastLike" or node.inputs[0] is weight]
    return {str(node.attrs) if node.op == "Transpose" else "" for node in readers}


def _rearranged(node: gs.Node) -> list[Array]:
    weight = node.inputs[0].values
    if node.op == "Transpose":
        return [weight.transpose(node.attrs.get("perm"))]
    axis = node.attrs.get("axis", 0)
    parts = len(node.outputs)
    sizes = node.inputs[1].values if len(node.inputs) > 1 else [math.ceil(weight.shape[axis] / parts)] * parts
    return np.split(weight, np.cumsum(sizes)[:-1], axis)


def _redirect_readers(old: gs.Tensor, new: gs.Tensor) -> None:
    for node in list(old.outputs):
        node.inputs = [new if tensor is old else tensor for tensor in node.inputs]


def without_added_biases(model: Model, owners: Owners) -> Model:
    """Remove the biases of zeros that an exporter gives to layers that have none."""
    trained = {name for names in owners.values() for name in names}
    added = {name: tensor for name, tensor in model.initializers.items() if name not in trained}

    def drop_biases(editor: GraphEditor) -> None:
        for node in editor.graph.nodes:
            has_bias = node.op in ("Conv", "ConvTranspose", "Gemm") and len(node.inputs) > 2
            if has_bias and node.inputs[2].name in added and not model.values(added[node.inputs[2].name]).any():
                del node.inputs[2]

    return edit_every_graph(model, drop_biases)


def with_separate_statistics(model: Model) -> Model:
    """A BatchNorm module that is called twice sees two distributions, so each call gets tensors of its own."""
    editor = GraphEditor(model)
    seen = {name for node in model.proto.graph.node for inner in nested_nodes(node) for name in inner.input}
    for node in editor.graph.nodes:
        for position in (3, 4) if node.op == "BatchNormalization" else ():
            name = node.inputs[position].name
            if name in seen and name in model.initializers:
                node.inputs[position] = editor.constant(name, model.values(model.initializers[name]))
            seen.add(name)
    return editor.finish(prune=True)
