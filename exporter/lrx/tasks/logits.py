"""The nodes that turn a classifier's own output into logits."""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Values
from lrx.graph.editor import GraphEditor
from lrx.graph.output_activation import activation_node

TINY = np.array(1e-30, np.float32)  # the least probability, which keeps its logarithm finite
_ABOVE_ONE = np.nextafter(np.array(1, np.float32), np.float32(2))


def logits_of(editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, *, sigmoid: bool) -> gs.Variable:
    """Undo the model's own softmax or sigmoid. With `sigmoid`, each value is the probability of a choice of its own.

    A probability outside 0 to 1 becomes NaN, which scoring refuses.
    """
    if spec.values not in (Values.DISTRIBUTION, Values.PROBABILITIES):
        return editor.cast(output, np.float32)
    node = activation_node(output)
    if node and (node.op == "Sigmoid" or (spec.values is Values.DISTRIBUTION and not sigmoid)):
        logits = node.inputs[0]  # exact even where a probability rounds to 0 or 1
        if node.outputs[0] is not output:
            logits = editor.op("Reshape", logits, editor.op("Shape", output))
        return editor.cast(logits, np.float32)
    probabilities = editor.cast(output, np.float32)
    logs = editor.op("Log", editor.op("Add", probabilities, TINY))
    if not sigmoid:
        return logs
    return editor.op("Sub", logs, editor.op("Log", editor.op("Sub", _ABOVE_ONE, probabilities)))


def flattened(editor: GraphEditor, x: gs.Variable, spec: OutputSpec) -> gs.Variable:
    """`x` as [N, values]."""
    return x if len(spec.shape) == 1 else editor.op("Reshape", x, [0, -1])


def as_two_classes(editor: GraphEditor, logit: gs.Variable) -> gs.Variable:
    """A sigmoid of z is a softmax of 0 and z."""
    return editor.op("Concat", editor.op("Sub", logit, logit), logit, axis=1)
