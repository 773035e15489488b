"""Computing at export whatever does not depend on the input: derived weights, masks, the sizes of fixed axes."""

import math

import numpy as np
import onnx
from onnxscript import ir, optimizer

from lrx.core.tensors import Array

_FOLDED_ELEMENTS = 512 * 512  # a larger constant is only stored if the model has a weight as large
_ROUNDS = 4  # each settled size can reveal the shapes after it


def folded(proto: onnx.ModelProto, keep: set[str]) -> onnx.ModelProto:
    """`keep` names the tensors that are to stay computed."""
    limit = max([_FOLDED_ELEMENTS, *(math.prod(tensor.dims) for tensor in proto.graph.initializer)])
    model = ir.from_proto(proto)
    optimizer.inline(model)
    _fold(model, limit, keep)
    for _ in range(_ROUNDS):
        ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
        if not _settle_sizes(model.graph):
            break
        _fold(model, limit, keep)
    ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    return ir.to_proto(model)


def _fold(model: ir.Model, limit: int, keep: set[str]) -> None:
    def should_fold(node: ir.Node) -> bool | None:
        """None leaves it to the limits on size."""
        if node.outputs[0].name in keep:
            return False
        return True if node.op_type == "ConstantOfShape" else None

    optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=limit,
        output_size_limit=limit,
        should_fold=should_fold,
    )
    optimizer.remove_unused_nodes(model)


def _settle_sizes(graph: ir.Graph) -> bool:
    """Replace each reading of a fixed axis by its size. With a free batch, the whole shape is never a constant."""
    settled = {node: sizes for node in graph if (sizes := _fixed_sizes(node)) is not None}
    for node, sizes in settled.items():
        constant = ir.node("Constant", [], {"value": ir.tensor(sizes)})
        ir.convenience.replace_nodes_and_values(graph, node, [node], [constant], node.outputs, constant.outputs)
    return bool(settled)


def _fixed_sizes(node: ir.Node) -> Array | None:
    """What a Gather or Slice of a Shape gives, if it picks only axes of known size."""
    if node.op_type not in ("Gather", "Slice") or len(node.inputs) > 4 or node.inputs[0] is None:
        return None
    reader = node.inputs[0].producer()
    if reader is None or reader.op_type != "Shape" or (subject := reader.inputs[0]) is None or subject.shape is None:
        return None
    tensors = [None if value is None else ir.convenience.get_const_tensor(value) for value in node.inputs[1:3]]
    if any(tensor is None for tensor in tensors):
        return None
    where = [tensor.numpy() for tensor in tensors if tensor is not None]
    sizes = np.array([size if isinstance(size, int) else -1 for size in subject.shape], np.int64)
    sizes = sizes[reader.attributes.get_int("start") : reader.attributes.get_int("end")]
    picked = np.asarray(sizes[where[0]] if node.op_type == "Gather" else sizes[where[0].item() : where[1].item()])
    return picked if (picked >= 0).all() else None
