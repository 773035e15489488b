"""Telling a graph's stored weights from the tensors that depend on its input, and reading their values."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import helper

from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.graph.model import FLOATS
from lrx.graph.traversal import upstream

_VIEWS = ("Identity", "Transpose", "Cast")


@dataclass(frozen=True, eq=False)
class Weight:
    """A stored floating-point tensor, which a node reads directly or through Identity, Transpose and Cast nodes."""

    values: Array  # as the reading node sees them, but still in the type that they are stored in
    dtype: np.dtype[Any]  # the type that the reading node sees
    source: str  # the name of the stored tensor
    shared: bool  # whether something else reads it too
    readers: frozenset[str]  # the first output of each node that finally reads the stored tensor, as in `Layer.output`


def weight(editor: GraphEditor, tensor: gs.Tensor) -> Weight | str:
    """The floating-point weight behind `tensor`, or the reason why there is none."""
    tensor, steps = behind_views(tensor)
    shared = any(len(each.outputs) > 1 for each in (tensor, *(step.outputs[0] for step in steps)))
    values = _stored(editor, tensor)
    if isinstance(values, str):
        return values
    dtype = values.dtype
    for step in reversed(steps):
        if step.op == "Transpose":
            values = values.transpose(step.attrs.get("perm"))
        elif step.op == "Cast":
            if step.attrs["to"] not in FLOATS:
                return "its weights are quantised"
            dtype = helper.tensor_dtype_to_np_dtype(step.attrs["to"])
            values = values.astype(dtype) if dtype.itemsize < values.itemsize else values
    return Weight(values, dtype, tensor.name, shared, _readers(editor, tensor))


def behind_views(tensor: gs.Tensor) -> tuple[gs.Tensor, list[gs.Node]]:
    """The tensor of which `tensor` is a copy, transpose or cast, and the nodes between the two, last first."""
    steps = []
    while tensor.inputs and tensor.inputs[0].op in _VIEWS:
        steps.append(tensor.inputs[0])
        tensor = steps[-1].inputs[0]
    return tensor, steps


def _readers(editor: GraphEditor, stored: gs.Tensor) -> frozenset[str]:
    """The value of `Weight.readers`. A weight that is an output of the model counts as its own reader."""
    outputs = {tensor.name for tensor in editor.graph.outputs}
    readers: set[str] = set()
    views = [stored]
    while views:
        view = views.pop()
        readers |= outputs & {view.name}
        for node in view.outputs:
            if node.op in _VIEWS:
                views.append(node.outputs[0])
            else:
                readers.add(next((output.name for output in node.outputs if output.name), ""))
    return frozenset(readers)


def _stored(editor: GraphEditor, tensor: gs.Tensor) -> Array | str:
    if isinstance(tensor, gs.Constant):
        return tensor.values
    model = editor.source
    producer = tensor.inputs[0] if tensor.inputs else None
    stored = (
        producer.attrs.get("value") if producer and producer.op == "Constant" else model.initializers.get(tensor.name)
    )
    if producer and producer.op.endswith("DequantizeLinear"):
        return "its weights are quantised"
    if stored is None:
        return "its weights are computed, not stored" if producer else "its weights are inputs of the model"
    if model.proto.ir_version >= 4 and any(value.name == tensor.name for value in model.proto.graph.input):
        return "its weights are inputs that a caller may override (export without keep_initializers_as_inputs)"
    return model.values(stored) if stored.data_type in FLOATS else "its weights are quantised"


def dependents(editor: GraphEditor, sources: Iterable[gs.Tensor]) -> set[str]:
    """The names of `sources` and of every tensor computed from them."""
    names = {tensor.name for tensor in sources}
    for node in upstream(editor.graph.outputs):
        if any(tensor.name in names for tensor in node.inputs):
            names.update(tensor.name for tensor in node.outputs if tensor.name)
    return names
