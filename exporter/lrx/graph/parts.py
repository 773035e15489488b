"""Parts of a model, for running it piece by piece."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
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


def frontier(editor: GraphEditor, reached: Iterable[str], varying: set[str]) -> list[str]:
    """What must be kept in order to go on, once the tensors `reached` and all that they need have been computed."""
    tensors = [editor.tensor(name) for name in reached]
    done = upstream(tensors)
    finished, final = set(map(id, done)), {tensor.name for tensor in editor.graph.outputs}

    def awaited(tensor: gs.Tensor) -> bool:
        return tensor.name in final or any(id(reader) not in finished for reader in tensor.outputs)

    known = (*editor.graph.inputs, *(tensor for node in done for tensor in node.outputs))
    return [tensor.name for tensor in known if tensor.name in varying and awaited(tensor)]
