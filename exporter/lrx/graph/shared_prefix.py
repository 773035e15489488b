"""Finding the layers that two models have in common, such as all those before a rewritten classifier."""

import numpy as np

from lrx.graph.model import Model, subgraphs

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def shared_prefix_outputs(model: Model, reference: Model) -> list[str]:
    """The last tensors that both models compute identically. Given these, `model` can skip the shared layers."""
    ours = model.proto
    theirs = reference.proto
    has_bodies = any(True for node in ours.graph.node for _ in subgraphs(node))
    if has_bodies or ours.opset_import != theirs.opset_import or ours.functions != theirs.functions:
        return []
    varying = {spec.name for spec in model.inputs}
    identical = {spec.name for spec, other in zip(model.inputs, reference.inputs, strict=True) if spec == other}
    identical |= {"", *(name for name in model.initializers if _same_initializer(name, model, reference))}
    their_nodes = {tuple(node.output): node for node in theirs.graph.node}
    computed_by_both: set[str] = set()
    needed = [spec.name for spec in model.outputs]
    for node in ours.graph.node:
        if varying.intersection(node.input):
            varying.update(filter(None, node.output))
        deterministic = not node.op_type.startswith(_RANDOM)
        if deterministic and identical.issuperset(node.input) and node == their_nodes.get(tuple(node.output)):
            identical.update(node.output)
            computed_by_both.update(node.output)
        else:
            needed += node.input
    return [name for name in dict.fromkeys(needed) if name in computed_by_both and name in varying]


def _same_initializer(name: str, model: Model, reference: Model) -> bool:
    if model.initializers[name] != reference.initializers.get(name):
        return False
    return name not in model.blobs or np.array_equal(model.blobs[name], reference.blobs[name])
