"""Finding weights that hold NaN, as those of a diverged training run do."""

import math

import numpy as np

from lrx.graph.model import FLOATS, Model, stored_tensors, subgraphs

_ARITHMETIC = ("Gemm", "MatMul", "Conv", "ConvTranspose", "BatchNormalization", "Add", "Sub", "Mul", "Div", "PRelu")
_BLOCK = 2**20  # numbers searched at a time


def weight_with_nan(model: Model) -> str | None:
    """The name of a stored tensor that holds NaN. A lone NaN that no arithmetic reads is a filler, as for Where."""
    graph = model.proto.graph
    operands = {name for node in graph.node if node.op_type in _ARITHMETIC for name in node.input}
    named = list(model.initializers.items())
    for node in graph.node:
        named += [(node.output[0], attribute.t) for attribute in node.attribute if attribute.HasField("t")]
        named += [(tensor.name, tensor) for body in subgraphs(node) for tensor in stored_tensors(body)]
    for name, tensor in named:
        if tensor.data_type in FLOATS and (math.prod(tensor.dims) > 1 or name in operands):
            values = model.values(tensor).reshape(-1)
            if any(np.isnan(values[start : start + _BLOCK]).any() for start in range(0, values.size, _BLOCK)):
                return name or "a constant"
    return None
