"""The tensors in which a perturbation can be measured, for a model that selects rows by their values.

A detector sorts its boxes and drops most. The slightest change then gives other rows, so its outputs cannot be compared
number by number. The last layers before each selection can, as long as no selection lies between them and the change.
"""

from collections import defaultdict

from lrx.core.detectors import LISTED_OUTPUTS
from lrx.evaluate.detectors import detector_outputs
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import find_layers
from lrx.graph.model import Model, nested_nodes
from lrx.graph.traversal import upstream

_SELECTIONS = {"TopK", "NonMaxSuppression", "NonZero", "Compress"}


def with_dense_outputs(model: Model) -> tuple[Model, dict[str, int]]:
    """The model with outputs that can be compared, and for each tensor its stage: how many selections precede it."""
    stages: defaultdict[str, int] = defaultdict(int)
    if detector_outputs(model) != LISTED_OUTPUTS:
        return model, stages
    editor = GraphEditor(model)
    layers = {layer.output for layer in find_layers(model)}
    nearest: defaultdict[str, set[str]] = defaultdict(set)  # the layers that reach a tensor with no layer in between
    read_on = set()  # the layers whose values a further layer of their stage reads
    for node in upstream(editor.graph.outputs):
        origin = editor.origin(node)
        selects = any(each.op_type in _SELECTIONS for each in (origin, *nested_nodes(origin)))
        stage = max((stages[x.name] for x in node.inputs), default=0) + selects
        before = set() if node.op == "Shape" else set().union(*(nearest[x.name] for x in node.inputs))
        for output in node.outputs:
            stages[output.name] = stage
            nearest[output.name] = {output.name} if output.name in layers else before
        if node.outputs[0].name in layers:
            read_on |= {name for name in before if stages[name] == stage}
    editor.graph.outputs = [editor.tensor(name) for name in stages if name in layers - read_on]
    return editor.finish(prune=True), stages
