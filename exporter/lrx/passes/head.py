"""A model's first output in the form that scoring and sampling take: float32 logits, or values in target units.

classification, multilabel   [N, C]
binary                       [N, 2], the logits 0 and z
segmentation                 [N, C, ...]
regression                   [N, outputs, ...]
"""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.graph.draft import Draft
from lrx.graph.model import Model

_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
_SQUASHING = ("Softmax", "Sigmoid")  # log-softmax values are logits already


def final_activation(model: Model) -> str | None:
    """Softmax or Sigmoid, if the first output is already a probability."""
    node = _squash(Draft(model).graph.outputs[0])
    return node.op if node else None


def classes_last(model: Model) -> bool:
    """Whether a final softmax shows that the classes are on the last axis, and not on the second as in PyTorch."""
    output = Draft(model).graph.outputs[0]
    node, rank = _squash(output), len(model.outputs[0].shape or ())
    if node is None or node.op != "Softmax" or node.outputs[0] is not output:
        return False
    return node.attrs.get("axis", -1 if model.opset >= 13 else 1) in (-1, rank - 1)


def with_head(model: Model, task: Task, shape: tuple[int, ...], preprocessing: Preprocessing) -> Model:
    """`model` with that form put ahead of its outputs. `shape` is the first output's, for any batch."""
    draft = Draft(model)
    x = output = draft.graph.outputs[0]
    if task is not Task.REGRESSION and (squash := _squash(output)):
        direct = squash.outputs[0] is output
        x = squash.inputs[0] if direct else draft.op("Reshape", squash.inputs[0], draft.op("Shape", output))
        if task is Task.SEGMENTATION and classes_last(model):
            x = draft.op("Transpose", x, perm=[0, len(shape) - 1, *range(1, len(shape) - 1)])
    x = draft.cast(x, np.float32)
    if len(shape) != 2 and task is not Task.SEGMENTATION and (task is not Task.REGRESSION or len(shape) < 2):
        x = draft.op("Reshape", x, [0, -1])
    if task is Task.BINARY or (task is Task.SEGMENTATION and shape[1] == 1):
        x = draft.op("Concat", draft.op("Sub", x, x), x, axis=1)
    if task is Task.REGRESSION and preprocessing.target_std is not None:
        scaled = draft.op("Mul", x, np.array(preprocessing.target_std, np.float32))
        x = draft.op("Add", scaled, np.array(preprocessing.target_mean, np.float32))
    draft.graph.outputs = [x, *draft.graph.outputs]
    return draft.finish()


def _squash(tensor: gs.Tensor) -> gs.Node | None:
    while tensor.inputs and tensor.inputs[0].op in _RESHAPING:
        tensor = tensor.inputs[0].inputs[0]
    return tensor.inputs[0] if tensor.inputs and tensor.inputs[0].op in _SQUASHING else None
