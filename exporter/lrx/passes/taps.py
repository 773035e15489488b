"""A model that normalises with each batch's own statistics, as in training, and outputs them.

It uses ordinary reductions, because CUDA refuses BatchNormalization's training mode. The variance is the biased one,
which is what training normalises with.
"""

from collections.abc import Sequence

import numpy as np

from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Norm
from lrx.graph.model import Model


def tap_statistics(model: Model, norms: Sequence[Norm]) -> Model:
    """The outputs are each norm's float32 mean and variance, named by `Norm.keys`."""
    editor = GraphEditor(model)
    outputs = []
    for norm in norms:
        node = editor.tensor(norm.output).inputs[0]
        x = editor.op("Reshape", editor.cast(node.inputs[0], np.float32), [0, 0, -1])  # [N, channels, positions]
        mean = editor.along("ReduceMean", x, [0, 2])
        deviation = editor.op("Sub", x, mean)
        var = editor.along("ReduceMean", editor.op("Mul", deviation, deviation), [0, 2])
        for index, key, value in zip((3, 4), norm.keys, (mean, var), strict=True):
            outputs.append(editor.op("Reshape", value, [-1]))
            outputs[-1].name = key
            node.inputs[index] = editor.cast(outputs[-1], norm.weights[index - 1].dtype)
    editor.graph.outputs = outputs
    return editor.finish(prune=True)
