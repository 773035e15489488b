"""Copies of a graph that run side by side and share its weights: one for each draw, or one that is not sampled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from lrx.core.tensors import Feeds
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.graph.traversal import upstream


@dataclass(frozen=True, eq=False)
class DrawTemplate:
    """A model with further inputs for all that differs between draws. Stored, ONNX Runtime folds them into layers."""

    model: Model
    feeds: Feeds  # [draws, ...] for each of those inputs

    def of_draw(self, draw: int) -> Feeds:
        return {name: values[draw] for name, values in self.feeds.items()}

    def models(self, draws: Iterable[int]) -> Iterator[tuple[int, Model]]:
        """Each draw with its own model. They share one editor, as importing the graph costs more than the edit."""
        editor = GraphEditor(self.model)
        for draw in draws:
            editor.store(self.of_draw(draw))
            yield draw, editor.finish()


def with_unsampled_copy(model: Model) -> Model:
    """The outputs are the first of `model`, which is to be sampled, and then all those of an unsampled copy."""
    editor = GraphEditor(model)
    outputs = list(editor.graph.outputs)
    copies = _copy(editor, _readers(editor, editor.graph.inputs), {})
    editor.graph.outputs = [outputs[0], *(copies[output.name] for output in outputs)]
    return editor.finish(prune=True)


def unroll_draws(editor: GraphEditor, template: DrawTemplate) -> gs.Variable:
    """Copy the graph of one output for each draw of the `template` that is being edited. Returns [N, passes, ...]."""
    (output,) = editor.graph.outputs
    nodes = _readers(editor, map(editor.tensor, template.feeds))
    passes = []
    for draw in range(len(next(iter(template.feeds.values())))):
        stored = {name: editor.constant(name, values) for name, values in template.of_draw(draw).items()}
        passes.append(editor.along("Unsqueeze", _copy(editor, nodes, stored)[output.name], [1]))
    editor.graph.inputs = [tensor for tensor in editor.graph.inputs if tensor.name not in template.feeds]
    return editor.op("Concat", *passes, axis=1)


def _readers(editor: GraphEditor, sources: Iterable[gs.Tensor]) -> list[gs.Node]:
    """The nodes that depend on `sources`, in running order."""
    names = dependents(editor, sources)
    return [node for node in upstream(editor.graph.outputs) if any(tensor.name in names for tensor in node.inputs)]


def _copy(editor: GraphEditor, nodes: Iterable[gs.Node], replaced: dict[str, gs.Tensor]) -> dict[str, gs.Tensor]:
    """Add a copy of `nodes` that reads the `replaced` tensors. Returns its tensors by their originals' names."""
    copies = dict(replaced)
    for node in nodes:
        copies |= {tensor.name: editor.variable(tensor.name) for tensor in node.outputs if tensor.name}
        editor.duplicate(node, copies)
    return copies
