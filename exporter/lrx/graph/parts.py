"""Parts of a model, for running it piece by piece."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.draft import Draft, upstream
from lrx.graph.model import Model


def extract(model: Model, outputs: Sequence[str], given: Mapping[str, Array] | None = None) -> Model:
    """The part of `model` that computes `outputs`, from its own inputs and from tensors like those in `given`."""
    draft = Draft(model)
    own = {tensor.name for tensor in draft.graph.inputs}
    for name, example in (given or {}).items():
        if name not in own:
            tensor = draft.tensor(name)
            for maker in list(tensor.inputs):  # which may still be needed for its other outputs
                maker.outputs = [draft.variable("unused") if each is tensor else each for each in maker.outputs]
            tensor.dtype, tensor.shape = example.dtype, [None] * example.ndim
            draft.graph.inputs.append(tensor)
    draft.graph.outputs = [draft.tensor(name) for name in dict.fromkeys(outputs)]
    read = {tensor.name for node in upstream(draft.graph.outputs) for tensor in node.inputs} | set(outputs)
    draft.graph.inputs = [tensor for tensor in draft.graph.inputs if tensor.name in read]
    return draft.finish(prune=True)


def shapes_of(model: Model, names: Iterable[str]) -> Model:
    """A model with the same inputs, whose outputs are the shapes of the named tensors, in order."""
    draft = Draft(model)
    draft.graph.outputs = [draft.op("Shape", draft.tensor(name)) for name in names]
    return draft.finish(prune=True)


def frontier(draft: Draft, reached: Iterable[str], varying: set[str]) -> list[str]:
    """What must be kept in order to go on, once the tensors `reached` and all that they need have been computed."""
    tensors = [draft.tensor(name) for name in reached]
    done = upstream(tensors)
    finished, final = set(map(id, done)), {tensor.name for tensor in draft.graph.outputs}

    def awaited(tensor: gs.Tensor) -> bool:
        return tensor.name in final or any(id(reader) not in finished for reader in tensor.outputs)

    known = (*draft.graph.inputs, *(tensor for node in done for tensor in node.outputs))
    return [tensor.name for tensor in known if tensor.name in varying and awaited(tensor)]
