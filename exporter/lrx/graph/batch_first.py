"""Moving the batch to the first axis of every input while lrx works on a model, and moving it back afterwards.

lrx cuts, shuffles and pads data along its first axis, but a recurrent state has the batch elsewhere and a scalar has
none. Such an input is fed with the batch first, and an added node converts it to the layout that the model expects.
The added nodes are removed before a model is written.
"""

import base64
import json

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from lrx.core.errors import LrxError
from lrx.core.tensors import SHAPES_KEY, Array, Feeds
from lrx.graph.batch_axes import batch_axis, batch_dim, dims_of
from lrx.graph.editor import GraphEditor
from lrx.graph.model import OWN_PREFIX, Model, declared_spec

_KEY = "lrx.batch_first"  # holds the inputs' original declarations, and is never written to a file
_ADAPTER = f"{OWN_PREFIX}batch_first"


def with_batch_first(model: Model) -> Model:
    """`model` with the batch as the first axis of every input. An input without one is repeated for each row."""
    batch = batch_dim(model.input_declarations)
    axes = {value.name: batch_axis(value, batch) for value in model.input_declarations}
    moved = [value for value in model.input_declarations if axes[value.name] != 0]
    if not moved or all(axis is None for axis in axes.values()):
        return model
    editor = GraphEditor(model)
    for value in moved:
        axis = axes[value.name]
        dims = dims_of(value)
        shape = [batch, *(dim for index, dim in enumerate(dims) if index != axis)]
        fed = editor.replace_input(value.name, declared_spec(value).dtype, shape)
        if axis is None:
            original = editor.op("Gather", fed, np.array(0, np.int64), name=_ADAPTER)
        else:
            original = editor.op(
                "Transpose", fed, perm=np.argsort(_batch_first_order(axis, len(dims))).tolist(), name=_ADAPTER
            )
        editor.replace(editor.tensor(value.name), original)
    examples = model.metadata.get(SHAPES_KEY)
    record = {
        "inputs": [[axes[value.name], base64.b64encode(value.SerializeToString()).decode()] for value in moved],
        "shapes": examples,
    }
    shapes = {name: sizes for name, sizes in json.loads(examples or "{}").items() if axes.get(name) == 0}
    return editor.finish().with_metadata({_KEY: json.dumps(record), SHAPES_KEY: json.dumps(shapes)})


def with_own_inputs(model: Model) -> Model:
    """Undo `with_batch_first`, on its result or on any edited version of that."""
    if _KEY not in model.metadata:
        return model
    editor = GraphEditor(model)
    moved = _moved(model)
    batch = batch_dim(model.input_declarations)  # an edit may have made it dynamic
    originals = {}
    for axis, value in moved:
        shape = [batch if index == axis else dim for index, dim in enumerate(dims_of(value))]
        originals[value.name] = editor.replace_input(value.name, declared_spec(value).dtype, shape)
    for axis, value in moved:
        original = originals[value.name]
        fed = editor.tensor(value.name)
        for adapter in [node for node in fed.outputs if node.name.startswith(_ADAPTER)]:
            editor.redirect(adapter.outputs[0], original)
        # These nodes are kept only if an edit made other nodes read the input, as stacking draws does.
        editor.replace(fed, _batch_first(editor, original, axis))
    shapes = json.loads(model.metadata[_KEY])["shapes"]
    return editor.finish().with_metadata({_KEY: None, SHAPES_KEY: shapes})


def moved_inputs(model: Model) -> list[str]:
    """The inputs that `with_batch_first` changed."""
    return [value.name for _, value in _moved(model)]


def shared_inputs(model: Model) -> list[str]:
    """Those of `moved_inputs` that had no batch axis, and so must be fed the same value in every row."""
    return [value.name for axis, value in _moved(model) if axis is None]


def batch_first_arrays(model: Model, arrays: Feeds) -> Feeds:
    """Convert `arrays` from the layout that the model's file declares to the batch-first layout, without copying."""
    moved = {}
    for axis, value in _moved(model):
        if value.name not in arrays or arrays[value.name].ndim != len(dims_of(value)):
            found = f"has the shape {list(arrays[value.name].shape)}" if value.name in arrays else "is missing"
            raise LrxError(f"The data's {value.name} {found}. The model takes {declared_spec(value)}.")
        moved[value.name] = arrays[value.name][None] if axis is None else np.moveaxis(arrays[value.name], axis, 0)
    rows = max((len(each) for each in (arrays | moved).values() if each.ndim), default=1)
    return arrays | {name: _repeated(values, rows) for name, values in moved.items()}


def _repeated(values: Array, rows: int) -> Array:
    return np.broadcast_to(values, (rows, *values.shape[1:])) if len(values) == 1 else values


def _moved(model: Model) -> list[tuple[int | None, onnx.ValueInfoProto]]:
    """The batch axis and the declaration that each changed input has in the model's file."""
    entries = json.loads(model.metadata[_KEY])["inputs"] if _KEY in model.metadata else []
    values = [(axis, onnx.ValueInfoProto.FromString(base64.b64decode(text))) for axis, text in entries]
    return [(axis, value) for axis, value in values if any(value.name == spec.name for spec in model.inputs)]


def _batch_first_order(axis: int, rank: int) -> list[int]:
    return [axis, *(other for other in range(rank) if other != axis)]


def _batch_first(editor: GraphEditor, original: gs.Variable, axis: int | None) -> gs.Variable:
    """The nodes that do to an input what `batch_first_arrays` does to data."""
    if axis is not None:
        return editor.op("Transpose", original, perm=_batch_first_order(axis, len(original.shape)))
    axes = {value.name: axis for axis, value in _moved(editor.source)}
    batched = next(tensor for tensor in editor.graph.inputs if axes.get(tensor.name, 0) is not None)
    rows = editor.op("Gather", editor.op("Shape", batched), [axes.get(batched.name) or 0])
    return editor.op("Expand", original, editor.op("Concat", rows, [1] * len(original.shape), axis=0))
