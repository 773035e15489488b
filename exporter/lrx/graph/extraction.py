"""Parts of a model, for running it piece by piece."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor, upstream
from lrx.graph.model import Model


def extract(model: Model, outputs: Sequence[str], given: Mapping[str, Array] | None = None) -> Model:
    """The part of `model` that computes `outputs`, from its own inputs and from tensors like those in `given`."""
    editor = GraphEditor(model)
    own = {tensor.name for tensor in editor.graph.inputs}
    for name, example in (given or {}).items():
        if name not in own:
            tensor = editor.tensor(name)
            for maker in list(tensor.inputs):  # which may still be needed for its other outputs
                maker.outputs = [editor.variable("unused") if each is tensor else each for each in maker.outputs]
            tensor.dtype, tensor.shape = example.dtype, [None] * example.ndim
            editor.graph.inputs.append(tensor)
    editor.graph.outputs = [editor.tensor(name) for name in dict.fromkeys(outputs)]
    read = {tensor.name for node in upstream(editor.graph.outputs) for tensor in node.inputs} | set(outputs)
    editor.graph.inputs = [tensor for tensor in editor.graph.inputs if tensor.name in read]
    return editor.finish(prune=True)


def shapes_of(model: Model, names: Iterable[str]) -> Model:
    """A model with the same inputs, whose outputs are the shapes of the named tensors, in order."""
    editor = GraphEditor(model)
    editor.graph.outputs = [editor.op("Shape", editor.tensor(name)) for name in names]
    return editor.finish(prune=True)


class Segments:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._draft = GraphEditor(model)
        self._varying = dependents(self._draft, self._draft.graph.inputs)
        self._places = {id(node): place for place, node in enumerate(self._draft.graph.nodes)}
        self._declared = {value.name: value for value in model.proto.graph.input}

    def part(self, outputs: Sequence[str], given: Mapping[str, Array]) -> Model:
        """The part of the model that computes `outputs` from tensors like those in `given`."""
        nodes = self._needed(outputs, given, set())
        read = dict.fromkeys([*(tensor.name for node in nodes for tensor in node.inputs), *outputs])
        source = self._model.proto
        proto = onnx.ModelProto(
            ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions
        )
        proto.graph.name = source.graph.name
        proto.graph.node.extend(self._draft.origin(node) for node in nodes)
        proto.graph.input.extend(self._declared[name] for name in read if name in self._declared)
        proto.graph.initializer.extend(self._model.initializers[n] for n in read if n in self._model.initializers)
        blobs = {name: self._model.blobs[name] for name in read if name in self._model.blobs}
        return extract(Model(proto, blobs), outputs, given)

    def frontiers(self, stops: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each stop in turn, the tensors that must be kept to go on once its tensors have been computed."""
        graph = self._draft.graph
        waiting = Counter(tensor.name for node in graph.nodes for tensor in node.inputs)
        waiting.update(tensor.name for tensor in graph.outputs)
        held = [tensor.name for tensor in graph.inputs]
        done: set[int] = set()
        frontiers = []
        for stop in stops:
            for node in self._needed(stop, (), done):
                waiting.subtract(tensor.name for tensor in node.inputs)
                held += [tensor.name for tensor in node.outputs if tensor.name in self._varying]
            held = [name for name in held if waiting[name] > 0]
            frontiers.append(list(held))
        return frontiers

    def _needed(self, outputs: Iterable[str], given: Collection[str], done: set[int]) -> list[gs.Node]:
        """In running order, the nodes that `outputs` need beyond those in `done`, to which they are added."""
        nodes = []
        pending = [self._draft.tensor(name) for name in outputs]
        while pending:
            tensor = pending.pop()
            for node in tensor.inputs if tensor.name not in given else ():
                if id(node) not in done:
                    done.add(id(node))
                    nodes.append(node)
                    pending += node.inputs
        return sorted(nodes, key=lambda node: self._places[id(node)])
