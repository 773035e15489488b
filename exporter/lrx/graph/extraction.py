"""Extracting parts of a model as models of their own, so that it can be run piece by piece."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.graph.traversal import topological_order


class Segments:
    """Extracts many parts of one model. The time that each takes depends on its own size, not on the model's."""

    def __init__(self, model: Model) -> None:
        self._editor = GraphEditor(model)
        graph = self._editor.graph
        self._inputs = {tensor.name for tensor in graph.inputs}
        self._positions = {id(node): position for position, node in enumerate(topological_order(graph.nodes))}

    def part(self, outputs: Sequence[str], given: Mapping[str, Array]) -> Model:
        """The part that computes `outputs` from the model's inputs and from the tensors named in `given`.

        The arrays in `given` are examples, of which only the type and the number of axes matter.
        """
        nodes = self._needed(outputs, given, set())
        read = dict.fromkeys([*(tensor.name for node in nodes for tensor in node.inputs), *outputs])
        inputs = {name: self._editor.tensor(name) for name in read if name in self._inputs}
        for name, example in given.items():
            if name in read and name not in inputs:
                inputs[name] = gs.Variable(name, example.dtype, [None] * example.ndim)
        results = [inputs[name] if name in inputs else self._editor.tensor(name) for name in dict.fromkeys(outputs)]
        return self._editor.finish_part(nodes, list(inputs.values()), results)

    def frontiers(self, stops: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each stop in turn, the tensors that later nodes still need once the stop's tensors are computed."""
        graph = self._editor.graph
        varying = dependents(self._editor, graph.inputs)
        pending_reads = Counter(tensor.name for node in graph.nodes for tensor in node.inputs)
        pending_reads.update(tensor.name for tensor in graph.outputs)
        live = [tensor.name for tensor in graph.inputs]
        done: set[int] = set()
        frontiers = []
        for stop in stops:
            for node in self._needed(stop, (), done):
                pending_reads.subtract(tensor.name for tensor in node.inputs)
                live += [tensor.name for tensor in node.outputs if tensor.name in varying]
            live = [name for name in live if pending_reads[name] > 0]
            frontiers.append(list(live))
        return frontiers

    def _needed(self, outputs: Iterable[str], given: Collection[str], done: set[int]) -> list[gs.Node]:
        """The nodes that `outputs` need and that are not yet in `done`, in running order. They are added to `done`."""
        nodes = []
        pending = [self._editor.tensor(name) for name in outputs]
        while pending:
            tensor = pending.pop()
            producers = () if tensor.name in given else tensor.inputs
            for node in producers:
                if id(node) not in done:
                    done.add(id(node))
                    nodes.append(node)
                    pending += node.inputs
        return sorted(nodes, key=lambda node: self._positions[id(node)])


def extract(model: Model, outputs: Sequence[str], given: Mapping[str, Array] | None = None) -> Model:
    """One part of `model`. See `Segments.part`."""
    return Segments(model).part(outputs, given or {})


def shapes_of(model: Model, names: Iterable[str]) -> Model:
    """A model with the same inputs, whose outputs are the shapes of the named tensors, in order."""
    editor = GraphEditor(model)
    editor.graph.outputs = [editor.op("Shape", editor.tensor(name)) for name in names]
    return editor.finish(prune=True)
