"""Making the batch axis dynamic in a model that was exported for one batch size."""

import numpy as np
import onnx_graphsurgeon as gs
from onnx import numpy_helper

from lrx.core.tensors import Array
from lrx.graph.batch_axes import batch_axis
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model


def with_dynamic_batch(model: Model) -> Model:
    """`model` with the fixed batch size removed from its inputs, outputs, Reshape nodes and Resize nodes.

    Any size that happens to equal the batch size is treated as the batch, so the caller must test the result.
    """
    batch = model.fixed_batch
    if batch is None:
        return model
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    for node in list(editor.graph.nodes):
        if node.op == "Reshape" and node.inputs[0].name in varying:
            _make_reshape_dynamic(editor, node, batch)
        elif node.op == "Resize" and node.inputs[0].name in varying:
            _make_resize_dynamic(editor, node, batch)
    for value in (*model.input_declarations, *model.proto.graph.output):
        axis = batch_axis(value, batch)
        if value.name not in model.initializers and axis is not None and value.type.tensor_type.shape.dim:
            editor.make_axis_dynamic(value.name, axis, "batch")
    return editor.finish(keep_shapes=False)


def _make_reshape_dynamic(editor: GraphEditor, node: gs.Node, batch: int) -> None:
    shape = _stored_sizes(editor, node.inputs[1])
    if shape is None or shape[0] == 0:
        return
    # Recurrent layers put the steps first. Otherwise the batch leads, perhaps merged with heads or positions.
    axis = 1 if len(shape) > 2 and shape[0] != batch and shape[1] == batch else 0
    if -1 not in shape and shape[axis] % batch == 0:
        shape[axis] = -1
        node.inputs[1] = editor.constant(f"{node.inputs[1].name}.free", shape)
    elif shape[0] == batch:
        # A 0 copies the input's size. That needs a new node, because the old one may have `allowzero` set.
        editor.replace(node.outputs[0], editor.op("Reshape", node.inputs[0], [0, *shape[1:].tolist()]))


def _make_resize_dynamic(editor: GraphEditor, node: gs.Node, batch: int) -> None:
    sizes = _stored_sizes(editor, node.inputs[3]) if len(node.inputs) > 3 and "axes" not in node.attrs else None
    if sizes is not None and sizes[0] == batch:
        rows = editor.op("Gather", editor.op("Shape", node.inputs[0]), [0])
        node.inputs[3] = editor.op("Concat", rows, sizes[1:], axis=0)


def _stored_sizes(editor: GraphEditor, tensor: gs.Tensor) -> Array | None:
    producer = tensor.inputs[0] if tensor.inputs else None
    if producer is None:
        stored = editor.source.initializers.get(tensor.name)
        sizes: Array | list[int] = [] if stored is None else editor.source.values(stored)
    elif producer.op == "Constant" and "value" in producer.attrs:
        sizes = numpy_helper.to_array(producer.attrs["value"])
    else:
        sizes = producer.attrs.get("value_ints", []) if producer.op == "Constant" else []
    return np.array(sizes, np.int64) if len(sizes) else None
