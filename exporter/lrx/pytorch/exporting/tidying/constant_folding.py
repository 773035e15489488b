"""Computing at export whatever does not depend on the input: derived weights, masks, the sizes of fixed axes."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import numpy_helper

from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.graph.model import LARGE, Model
from lrx.pytorch.exporting.tidying.weights import stored_values

if TYPE_CHECKING:
    from onnxscript import ir

_FOLDED_ELEMENTS = 512 * 512  # a larger constant is only stored if the model has a weight as large
_ROUNDS = 4  # each size that becomes a constant can reveal the shapes after it


def with_constants_folded(model: Model, keep: set[str]) -> Model:
    """`keep` names the tensors that are to stay computed."""
    if not _has_work_to_fold(model, keep):
        return model
    limit = max([_FOLDED_ELEMENTS, *(math.prod(tensor.dims) for tensor in model.initializers.values())])
    model = _optimized(model, limit, keep)
    for _ in range(_ROUNDS):
        editor = GraphEditor(model)
        if not _replace_fixed_sizes(editor):
            break
        model = _optimized(editor.finish(prune=True), limit, keep)
    return model


def _has_work_to_fold(model: Model, keep: set[str]) -> bool:
    """A plain convolutional network has none, and onnxscript takes longer to import than that takes to export."""
    constants = {"", *model.initializers}
    nodes = (node for node in model.proto.graph.node if node.output[0] not in keep)
    return any(node.op_type in ("Shape", "Identity", "CastLike") or constants >= {*node.input} for node in nodes)


def _optimized(model: Model, limit: int, keep: set[str]) -> Model:
    """`model` after onnxscript's passes, with the shapes that they infer."""
    from onnxscript import ir, optimizer

    def should_fold(node: ir.Node) -> bool | None:
        """None leaves it to the limits on size."""
        if node.outputs[0].name in keep:
            return False
        return True if node.op_type == "ConstantOfShape" else None

    converted = _to_onnxscript(model)
    optimizer.inline(converted)
    optimizer.fold_constants(
        converted, onnx_shape_inference=True, input_size_limit=limit, output_size_limit=limit, should_fold=should_fold
    )
    optimizer.remove_unused_nodes(converted)
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(converted)
    ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(converted)
    return _from_onnxscript(converted)


def _to_onnxscript(model: Model) -> "ir.Model":
    """The large weights are shared, and not copied, on the way there and on the way back."""
    from onnxscript import ir

    converted = ir.from_proto(model.proto)
    for name in model.blobs:
        converted.graph.initializers[name].const_value = ir.tensor(model.values(model.initializers[name]), name=name)
    return converted


def _from_onnxscript(converted: "ir.Model") -> Model:
    from onnxscript import ir

    blobs = {}
    for name, value in converted.graph.initializers.items():
        tensor = value.const_value
        if tensor is not None and tensor.nbytes >= LARGE:
            blobs[name] = tensor.numpy().ravel().view(np.uint8)
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(name, 0, tensor.nbytes, tensor.dtype, shape=shape, name=name)
    return Model.from_proto(ir.to_proto(converted), blobs)


def _replace_fixed_sizes(editor: GraphEditor) -> bool:
    """Replace each reading of a fixed axis by its size. With a free batch, the whole shape is never a constant."""
    graph = editor.source.proto.graph
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    readings = [(node, _fixed_sizes(editor, node, types)) for node in editor.graph.nodes]
    fixed = [(node, sizes) for node, sizes in readings if sizes is not None]
    for node, sizes in fixed:
        editor.replace(node.outputs[0], editor.op("Constant", value=numpy_helper.from_array(sizes)))
    return bool(fixed)


def _fixed_sizes(editor: GraphEditor, node: gs.Node, types: Mapping[str, onnx.TypeProto.Tensor]) -> Array | None:
    """What a Gather or Slice of a Shape gives, if it picks only axes of known size."""
    if node.op not in ("Gather", "Slice") or len(node.inputs) > 4:
        return None
    shape = next((maker for maker in node.inputs[0].inputs if maker.op == "Shape"), None)
    declared = None if shape is None else types.get(shape.inputs[0].name)
    if shape is None or declared is None or not declared.HasField("shape"):
        return None
    where = [values for tensor in node.inputs[1:3] if (values := stored_values(editor, tensor)) is not None]
    if len(where) < len(node.inputs[1:3]):
        return None
    sizes = np.array([dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim], np.int64)
    sizes = sizes[shape.attrs.get("start") : shape.attrs.get("end")]
    picked = np.asarray(sizes[where[0]] if node.op == "Gather" else sizes[where[0].item() : where[1].item()])
    return picked if (picked >= 0).all() else None
