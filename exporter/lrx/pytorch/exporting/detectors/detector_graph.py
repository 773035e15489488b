"""The edits that make a traced detector into the file that is written."""

import json

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from lrx.core.tensors import SHAPES_KEY
from lrx.graph.bodies import edit_every_graph
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, nested_nodes
from lrx.pytorch.exporting.detectors.cut_detector import COMPUTED, GIVEN, IMAGES
from lrx.pytorch.exporting.tidying.weights import stored_values

_COUNT = "detections"  # the name of each output's first axis


def with_early_stopping(model: Model) -> Model:
    """Let non-maximum suppression stop at the number of boxes that is kept.

    torchvision suppresses among all candidates and then keeps the first few, which takes seconds for SSD's thousands.
    """
    editor = GraphEditor(model)
    limits = {}
    for node in editor.graph.nodes:
        suppression = _suppression_in(editor.origin(node)) if node.op == "If" else None
        if suppression and (limit := _rows_kept(editor, node.outputs[0])):
            limits[suppression] = limit

    def stop_early(body: GraphEditor) -> None:
        for node in body.graph.nodes:
            if (name := node.outputs[0].name) in limits:
                node.inputs[2] = body.constant(f"{name}.limit", np.array([limits[name]], np.int64))

    return edit_every_graph(model, stop_early)


def _suppression_in(branch: onnx.NodeProto) -> str | None:
    """The output of the NonMaxSuppression in torchvision's batched_nms, if `branch` is that function's If."""
    computing = [node for node in nested_nodes(branch) if node.op_type != "Constant"]
    operators = [node.op_type for node in computing]
    if operators.count("NonMaxSuppression") != 1:
        return None
    position = operators.index("NonMaxSuppression")
    return computing[position].output[0] if operators[position + 1 :] == ["Gather", "Squeeze"] else None


def _rows_kept(editor: GraphEditor, indices: gs.Tensor) -> int | None:
    """n, if `indices[:n]` is all that is read."""
    if [reader.op for reader in indices.outputs] != ["Slice"]:
        return None
    bounds = [stored_values(editor, tensor) for tensor in indices.outputs[0].inputs[1:]]
    match [None if values is None else values.tolist() for values in bounds]:
        case [[0], [end], [0]] | [[0], [end], [0], [1]] if end > 0:
            return int(end)
    return None


def joined(model: Model) -> Model:
    """`model` with its cuts closed, so that it takes only the image and gives only the detections."""
    editor = GraphEditor(model)
    for tensor in editor.graph.inputs:
        if tensor.name != IMAGES:
            editor.redirect(tensor, editor.tensor(COMPUTED + tensor.name.removeprefix(GIVEN)))
    editor.graph.inputs = [editor.tensor(IMAGES)]
    editor.graph.outputs = [tensor for tensor in editor.graph.outputs if not tensor.name.startswith(COMPUTED)]
    for tensor in editor.graph.outputs:
        editor.make_axis_dynamic(tensor.name, 0, _COUNT)
    shapes = {IMAGES: json.loads(model.metadata[SHAPES_KEY])[IMAGES]}
    return editor.finish(prune=True).with_metadata({SHAPES_KEY: json.dumps(shapes)})
