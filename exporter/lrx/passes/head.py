"""A model's output in the form that scoring and sampling take: float32 logits, or values in target units.

classification, multilabel   [N, C]
binary                       [N, 2], the logits 0 and z
segmentation                 [N, C, ...]
regression                   [N, outputs, ...]
"""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.graph.output_activation import activation_node

_TINY = np.array(1e-30, np.float32)
_ABOVE_ONE = np.nextafter(np.array(1, np.float32), np.float32(2))


def with_head(model: Model, spec: OutputSpec, preprocessing: Preprocessing) -> Model:
    """`model` with that form put ahead of its outputs."""
    editor = GraphEditor(model)
    task = spec.task
    axes = len(spec.shape)
    x = _logits(editor, editor.tensor(spec.name), spec)
    if task is Task.SEGMENTATION and spec.class_axis != 1:
        x = editor.op("Transpose", x, perm=[0, axes, *range(1, axes)])
    if axes != 1 and task is not Task.SEGMENTATION and (task is not Task.REGRESSION or axes == 0):
        x = editor.op("Reshape", x, [0, -1])
    if _has_one_logit(spec):
        x = editor.op("Concat", editor.op("Sub", x, x), x, axis=1)
    if task is Task.REGRESSION and preprocessing.target_std is not None:
        scaled = editor.op("Mul", x, np.array(preprocessing.target_std, np.float32))
        x = editor.op("Add", scaled, np.array(preprocessing.target_mean, np.float32))
    editor.graph.outputs = [x, *editor.graph.outputs]
    return editor.finish()


def _has_one_logit(spec: OutputSpec) -> bool:
    return spec.task is Task.BINARY or (spec.task is Task.SEGMENTATION and spec.shape[spec.class_axis - 1] == 1)


def _logits(editor: GraphEditor, output: gs.Tensor, spec: OutputSpec) -> gs.Variable:
    """Undo the model's own softmax or sigmoid. A value outside 0 to 1 becomes NaN, which scoring refuses."""
    if spec.values not in (Values.DISTRIBUTION, Values.PROBABILITIES):
        return editor.cast(output, np.float32)
    separate = spec.task is Task.MULTILABEL or _has_one_logit(spec)
    node = activation_node(output)
    if node and (node.op == "Sigmoid" or (spec.values is Values.DISTRIBUTION and not separate)):
        logits = node.inputs[0]  # exact even where a probability rounds to 0 or 1
        if node.outputs[0] is not output:
            logits = editor.op("Reshape", logits, editor.op("Shape", output))
        return editor.cast(logits, np.float32)
    probabilities = editor.cast(output, np.float32)
    logs = editor.op("Log", editor.op("Add", probabilities, _TINY))
    if not separate:
        return logs
    return editor.op("Sub", logs, editor.op("Log", editor.op("Sub", _ABOVE_ONE, probabilities)))
