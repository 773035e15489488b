"""A model that normalises with each batch's own statistics, as in training, and outputs them.

It uses ordinary reductions, because CUDA refuses BatchNormalization's training mode. The variance is the biased one,
which is what training normalises with.
"""

from collections.abc import Sequence

import numpy as np

from lrx.graph.draft import Draft
from lrx.graph.layers import Norm
from lrx.graph.model import Model


def tap_statistics(model: Model, norms: Sequence[Norm]) -> Model:
    """The outputs are each norm's float32 mean and variance, named by `Norm.keys`."""
    draft, outputs = Draft(model), []
    for norm in norms:
        node = draft.tensor(norm.output).inputs[0]
        x = draft.op("Reshape", draft.cast(node.inputs[0], np.float32), [0, 0, -1])  # [N, channels, positions]
        mean = draft.along("ReduceMean", x, [0, 2])
        deviation = draft.op("Sub", x, mean)
        var = draft.along("ReduceMean", draft.op("Mul", deviation, deviation), [0, 2])
        for index, key, value in zip((3, 4), norm.keys, (mean, var), strict=True):
            outputs.append(draft.op("Reshape", value, [-1]))
            outputs[-1].name = key
            node.inputs[index] = draft.cast(outputs[-1], norm.weights[index - 1].dtype)
    draft.graph.outputs = outputs
    return draft.finish(prune=True)
