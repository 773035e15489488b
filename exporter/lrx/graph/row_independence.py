"""Proving from a graph alone that each row of a batch is computed apart from the others."""

from lrx.core.tensors import Feeds
from lrx.graph.model import STANDARD_DOMAINS, Model
from lrx.graph.shape_inference import inferred

# Such an operator cannot mix rows while its output still has one row for each input and no other axis that grows.
_IN_ANY_INPUT = {"Add", "Sub", "Mul", "Div", "Sum", "Concat"}
_IN_THE_FIRST_INPUT = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "Flatten", "Reshape", "Identity", "Cast"),
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Erf"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean"),
}


def keeps_rows_apart(model: Model, few: Feeds, more: Feeds) -> bool:
    """False says only that the graph does not show it. The feeds differ in their number of rows alone."""
    varying = {spec.name for spec in model.inputs}
    for node in model.proto.graph.node:
        places = [place for place, name in enumerate(node.input) if name in varying]
        allowed = node.op_type in _IN_ANY_INPUT or (node.op_type in _IN_THE_FIRST_INPUT and places in ([], [0]))
        mixes = any(each.name in ("transA", "training_mode") and each.i for each in node.attribute)
        if node.op_type != "Constant" and (not allowed or mixes or node.domain not in STANDARD_DOMAINS):
            return False
        if len(node.output) > 1:  # a BatchNorm in training mode, or a pool's indices
            return False
        varying.update(node.output if places else ())
    known = [inferred(model, feeds) for feeds in (few, more)]
    rows = [(len(next(iter(feeds.values()))),) for feeds in (few, more)]
    return all(
        all(name in tensors for tensors in known)
        and [tensors[name].shape[:1] for tensors in known] == rows
        and known[0][name].shape[1:] == known[1][name].shape[1:]
        for name in varying
    )
