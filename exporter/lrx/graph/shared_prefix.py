"""What two models compute alike, such as everything ahead of a rewritten classifier."""

import numpy as np
import onnx

from lrx.graph.model import Model, subgraphs

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def shared_prefix_outputs(model: Model, reference: Model) -> list[str]:
    """The computed tensors that `reference` makes exactly as `model` does, and from which `model` goes its own way."""
    ours, theirs = model.proto, reference.proto
    nested = any(True for node in ours.graph.node for _ in subgraphs(node))
    if nested or (ours.opset_import, ours.functions) != (theirs.opset_import, theirs.functions):
        return []
    varying = {spec.name for spec in model.inputs}
    alike = {spec.name for spec, other in zip(model.inputs, reference.inputs, strict=True) if spec == other}
    alike |= {"", *(name for name in model.initializers if _stored_alike(name, model, reference))}
    twins = {tuple(node.output): node for node in theirs.graph.node}
    made, read = set[str](), [spec.name for spec in model.outputs]
    for node in ours.graph.node:
        if varying.intersection(node.input):
            varying.update(filter(None, node.output))
        if alike.issuperset(node.input) and node == twins.get(tuple(node.output)) and _repeatable(node):
            alike.update(node.output)
            made.update(node.output)
        else:
            read += node.input
    return [name for name in dict.fromkeys(read) if name in made and name in varying]


def _stored_alike(name: str, model: Model, reference: Model) -> bool:
    if model.initializers[name] != reference.initializers.get(name):
        return False
    return name not in model.blobs or np.array_equal(model.blobs[name], reference.blobs[name])


def _repeatable(node: onnx.NodeProto) -> bool:
    return not node.op_type.startswith(_RANDOM)
