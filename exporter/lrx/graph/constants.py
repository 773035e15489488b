"""Which tensors are fixed weights, however an exporter spelled them, and which depend on the input."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import helper

from lrx.core.tensors import Array
from lrx.graph.draft import Draft, upstream
from lrx.graph.model import FLOATS


@dataclass(frozen=True, eq=False)
class Weight:
    values: Array  # as the reading node sees them, but still in the type that they are stored in
    dtype: np.dtype[Any]  # the type that the reading node sees
    source: str  # the name of the stored tensor
    shared: bool  # whether something else reads it too


def weight(draft: Draft, tensor: gs.Tensor) -> Weight | str:
    """The floating-point weight behind `tensor`, or the reason why there is none."""
    steps, shared = [], len(tensor.outputs) > 1
    while tensor.inputs and tensor.inputs[0].op in ("Identity", "Transpose", "Cast"):
        steps.append(tensor.inputs[0])
        tensor = steps[-1].inputs[0]
        shared |= len(tensor.outputs) > 1
    values = _stored(draft, tensor)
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
    return Weight(values, dtype, tensor.name, shared)


def _stored(draft: Draft, tensor: gs.Tensor) -> Array | str:
    if isinstance(tensor, gs.Constant):
        return tensor.values
    model, maker = draft.source, tensor.inputs[0] if tensor.inputs else None
    stored = maker.attrs.get("value") if maker and maker.op == "Constant" else model.initializers.get(tensor.name)
    if maker and maker.op.endswith("DequantizeLinear"):
        return "its weights are quantised"
    if stored is None:
        return "its weights are computed, not stored" if maker else "its weights are inputs of the model"
    if model.proto.ir_version >= 4 and any(value.name == tensor.name for value in model.proto.graph.input):
        return "its weights are inputs that a caller may override (export without keep_initializers_as_inputs)"
    return model.values(stored) if stored.data_type in FLOATS else "its weights are quantised"


def dependents(draft: Draft, sources: Iterable[gs.Tensor]) -> set[str]:
    """The names of `sources` and of every tensor computed from them."""
    names = {tensor.name for tensor in sources}
    for node in upstream(draft.graph.outputs):
        if any(tensor.name in names for tensor in node.inputs):
            names.update(tensor.name for tensor in node.outputs if tensor.name)
    return names
