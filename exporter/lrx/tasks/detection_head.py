"""The nodes that put any detector's boxes into one form, decoded as its own library decodes them."""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.detectors import LISTED_OUTPUTS, QUERY_OUTPUTS, box_outputs
from lrx.core.errors import LrxError
from lrx.graph.editor import GraphEditor
from lrx.metrics.boxes import CLASS, SCORE

BOXES = 300  # for each image; no detector of torchvision or transformers keeps more by default
ORIGIN = CLASS + 1  # the column that holds a box's place in the model's own outputs

_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)  # of x, y, w, h


def best_boxes(editor: GraphEditor, box_scores: str | None) -> gs.Variable:
    """[N, BOXES, 7]: the rows of `lrx.metrics.boxes` and their `ORIGIN`, best first. Missing boxes score 0."""
    if box_outputs([spec.name for spec in editor.source.outputs]) == QUERY_OUTPUTS:
        corners, scores, classes = _from_queries(editor, box_scores)
    else:
        corners, scores, classes = _from_list(editor)
    zeros = editor.op("Mul", scores, np.array(0, np.float32))  # a NaN among the scores spreads to the corners
    origins = editor.op("CumSum", editor.op("Add", zeros, np.array(1, np.float32)), np.array(1), exclusive=1)
    columns = [editor.along("Unsqueeze", editor.op("Add", x, zeros), [3]) for x in (scores, classes, origins)]
    corners = editor.op("Add", editor.along("Unsqueeze", corners, [2]), editor.along("Unsqueeze", zeros, [3]))
    return _best(editor, editor.op("Concat", corners, *columns, axis=3))


def _from_queries(editor: GraphEditor, box_scores: str | None) -> tuple[gs.Variable, ...]:
    """The corners [N, Q, 4], and the scores and classes [N, Q, candidates] of each query."""
    logits, boxes = (editor.cast(editor.tensor(name), np.float32) for name in QUERY_OUTPUTS)
    corners = editor.op("MatMul", boxes, _CORNERS)
    if box_scores is None:
        raise LrxError(
            "The model does not say whether its logits become scores by a softmax or by sigmoids. "
            "Export it with `lrx export` from its transformers folder or name, or add --task raw."
        )
    if box_scores == "sigmoid":  # every class of every query is a candidate
        scores = editor.op("Sigmoid", logits)
        ones = editor.op("Expand", np.array(1, np.float32), editor.op("Shape", scores))
        return corners, scores, editor.op("CumSum", ones, np.array(2), exclusive=1)
    of_objects = editor.op("Slice", editor.op("Softmax", logits, axis=2), [0], [-1], [2])
    classes = editor.cast(editor.op("ArgMax", of_objects, axis=2), np.float32)
    return corners, editor.along("ReduceMax", of_objects, [2]), classes


def _from_list(editor: GraphEditor) -> tuple[gs.Variable, ...]:
    """The same for the one image of a batch, with a single candidate for each box."""
    image = editor.source.inputs[0]
    channels_first = image.shape is None or image.shape[1] in (1, 3) or image.shape[-1] not in (1, 3)
    sides = editor.op(
        "Gather", editor.op("Shape", editor.tensor(image.name)), [3, 2] * 2 if channels_first else [2, 1] * 2
    )
    boxes, classes, scores = (editor.cast(editor.tensor(name), np.float32) for name in LISTED_OUTPUTS)
    corners = editor.along("Unsqueeze", editor.op("Div", boxes, editor.cast(sides, np.float32)), [0])
    return corners, *(editor.along("Unsqueeze", each, [0, 2]) for each in (scores, classes))


def _best(editor: GraphEditor, candidates: gs.Tensor) -> gs.Variable:
    padded = editor.op("Pad", candidates, [0, 0, 0, 0, 0, BOXES, 0, 0])
    rows = editor.op("Reshape", padded, [0, -1, ORIGIN + 1])
    scores = editor.op("Gather", rows, np.array(SCORE), axis=2)
    scores = editor.op("Where", editor.op("IsNaN", scores), np.array(2, np.float32), scores)  # so that it is reported
    _, places = editor.op_outputs(2, "TopK", scores, [BOXES], axis=1)
    return editor.op("GatherND", rows, editor.along("Unsqueeze", places, [2]), batch_dims=1)
