"""Recognising quantised weights, in the forms that lrx and ONNX Runtime's own tools write."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import TensorProto

from lrx.graph.constants import behind_views
from lrx.graph.editor import GraphEditor
from lrx.graph.model import FLOATS, Model

# The operators that take quantised weights as they are, and which input holds those.
INTEGER_LAYERS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), 1),
    **dict.fromkeys(("com.microsoft::DynamicQuantizeMatMul", "com.microsoft::MatMulIntegerToFloat"), 1),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "com.microsoft::QGemm"), 3),
}
PACKED_LAYERS = {"com.microsoft::MatMulNBits": 1, "com.microsoft::MatMulBnb4": 1}

_RESTORING = ("DequantizeLinear", "QuantizeLinear", "Mul", "Sub", "Cast", "Identity", "Transpose")


@dataclass(frozen=True)
class Quantised:
    source: str  # the name of the stored tensor
    shape: tuple[int, ...]  # as the layer's node sees the weights
    type: str  # such as "int8"
    computes: bool  # whether the layer's input is quantised too, so that it computes in integers

    @property
    def precision(self) -> str:
        return self.type if self.computes else f"{self.type} weights"


def quantised_weight(editor: GraphEditor, node: gs.Node, tensor: gs.Tensor) -> Quantised | None:
    """What lies behind `tensor`, the weights of the layer `node`, if that is stored and quantised."""
    if node.op in PACKED_LAYERS:
        sides = tuple(node.attrs[side] for side in ("NK" if node.attrs.get("transB") else "KN"))
        return Quantised(tensor.name, sides, f"int{node.attrs.get('bits', 4)}", computes=False)
    steps = []
    while tensor.inputs and _op(tensor.inputs[0]) in _RESTORING:
        steps.append(tensor.inputs[0])
        tensor = steps[-1].inputs[0]
    if (stored := _stored(editor, tensor)) is None:
        return None
    element_type = stored.data_type
    shape = tuple(stored.dims)
    for step in reversed(steps):
        if step.op == "Transpose":
            shape = tuple(shape[axis] for axis in step.attrs.get("perm", reversed(range(len(shape)))))
        elif _op(step) == "QuantizeLinear":  # training with quantisation leaves float weights that are rounded here
            zero_point = _stored(editor, step.inputs[2]) if len(step.inputs) > 2 else None
            element_type = zero_point.data_type if zero_point else step.attrs.get("output_dtype") or TensorProto.UINT8
    if element_type in FLOATS or len(shape) < 2:
        return None
    sources = behind_views(node.inputs[0])[0].inputs
    fused = bool(steps and sources) and _op(steps[0]) == _op(sources[0]) == "DequantizeLinear"
    return Quantised(tensor.name, shape, _type_name(element_type), node.op in INTEGER_LAYERS or fused)


def is_quantised(model: Model) -> bool:
    """Whether any tensor, of weights or of activations, is."""
    editor = GraphEditor(model)
    return any(_parameters(editor, node) or node.op in (*INTEGER_LAYERS, *PACKED_LAYERS) for node in editor.graph.nodes)


def count_weights(model: Model) -> int:
    """`Model.weight_count` as it was before quantisation: without scales and zero points, and with bits unpacked."""
    editor = GraphEditor(model)
    corrections: dict[str, int] = {}
    for node in editor.graph.nodes:
        corrections |= {tensor.name: -_size(editor, tensor) for tensor in _parameters(editor, node)}
        if node.op in PACKED_LAYERS:
            corrections[node.inputs[1].name] = node.attrs["K"] * node.attrs["N"] - _size(editor, node.inputs[1])
    return model.weight_count + sum(corrections.values())


def _parameters(editor: GraphEditor, node: gs.Node) -> list[gs.Tensor]:
    """The scales and zero points among the node's inputs."""
    op = _op(node)
    places: tuple[int, ...] = ()
    if op in ("QuantizeLinear", "DequantizeLinear"):
        places = (1, 2)
    elif node.op in PACKED_LAYERS:
        places = (2, 3, 4)
    elif INTEGER_LAYERS.get(node.op) == 1:
        places = (2, 3, 4, 5) if op == "MatMulIntegerToFloat" else (2, 3)
    elif op == "QGemm":
        places = (1, 2, 4, 5, 7, 8)
    elif op.startswith("QLinear"):  # each operand is followed by its own two, and then come those of the output
        places = (1, 2, 4, 5, 6, 7) if len(node.inputs) > 5 else (1, 2, 3, 4)
    elif op == "Mul" and _is_scaled_by_hand(editor, node.inputs[0]):
        places = (1,)
    return [tensor for place, tensor in enumerate(node.inputs) if place in places and tensor.name]


def _is_scaled_by_hand(editor: GraphEditor, tensor: gs.Tensor) -> bool:
    """Whether `tensor` is a Cast of stored bytes, or the scale that dynamic quantisation finds."""
    if not tensor.inputs:
        return False
    stored = _stored(editor, tensor.inputs[0].inputs[0]) if tensor.inputs[0].op == "Cast" else None
    is_bytes = stored is not None and stored.data_type in (TensorProto.INT8, TensorProto.UINT8) and len(stored.dims) > 1
    return is_bytes or tensor.inputs[0].op == "DynamicQuantizeLinear"


def _op(node: gs.Node) -> str:
    return str(node.op).removeprefix("com.microsoft::")


def _stored(editor: GraphEditor, tensor: gs.Tensor) -> onnx.TensorProto | None:
    if tensor.inputs and tensor.inputs[0].op == "Constant":
        return tensor.inputs[0].attrs.get("value")
    return editor.source.initializers.get(tensor.name)


def _size(editor: GraphEditor, tensor: gs.Tensor) -> int:
    stored = _stored(editor, tensor)
    return math.prod(stored.dims) if stored else 0


def _type_name(element_type: int) -> str:
    """Signed and unsigned integers go by one name, and so do the kinds of float8."""
    name = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type)).name
    return name.removeprefix("u").replace("float", "fp").partition("_")[0]
