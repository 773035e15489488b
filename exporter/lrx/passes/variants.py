"""Several edited versions of one model as a single graph, in which the layers that they share run once."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.graph.traversal import upstream
from lrx.passes.pairs import Factors, replace_layers


def side_by_side(model: Model, output: str, variants: Sequence[Sequence[Factors]]) -> Model:
    """The outputs are the `output` of `model`, then that of each variant, in order."""
    editor = GraphEditor(model)
    outputs = [editor.tensor(output)]
    replacements = []
    nodes = upstream(outputs)
    changed = [dependents(editor, [editor.tensor(factors.layer.output) for factors in each]) for each in variants]
    for variant, names in zip(variants, changed, strict=True):
        copies: dict[str, gs.Tensor] = {}
        for node in nodes:
            if node.outputs[0].name in names:
                copies |= {t.name: editor.variable(t.name) for t in node.outputs if t.name}
                editor.duplicate(node, copies)
        outputs.append(editor.op("Identity", copies.get(outputs[0].name, outputs[0])))
        replacements += [f.at(copies[f.layer.output].name) for f in variant if f.layer.output in copies]
    editor.graph.outputs = outputs
    return replace_layers(editor.finish(prune=True), replacements)
