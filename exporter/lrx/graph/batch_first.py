"""Inputs that do not have the batch first, such as a recurrent state or a scalar, made to have it, and back.

Data is cut, shuffled and padded along its first axis. So while lrx works on a model, such an input is fed with the
batch first, and a node of lrx's own brings it into the model's layout. A written model has its own inputs again.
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

_KEY = "lrx.batch_first"  # in memory only: the inputs' own declarations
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
        fed = _detached(editor, value.name)
        fed.dtype = declared_spec(value).dtype
        fed.shape = [batch, *(dim for index, dim in enumerate(dims) if index != axis)]
        if axis is None:
            own = editor.op("Gather", fed, np.array(0, np.int64), name=_ADAPTER)
        else:
            own = editor.op("Transpose", fed, perm=np.argsort(_batch_ahead(axis, len(dims))).tolist(), name=_ADAPTER)
        editor.replace(editor.tensor(value.name), own)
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
    batch = batch_dim(model.input_declarations)  # which an edit may have freed
    for axis, value in moved:
        own = _detached(editor, value.name)
        own.dtype = declared_spec(value).dtype
        own.shape = [batch if index == axis else dim for index, dim in enumerate(dims_of(value))]
    for axis, value in moved:
        own = next(tensor for tensor in editor.graph.inputs if tensor.name == value.name)
        fed = editor.tensor(value.name)
        for adapter in [node for node in fed.outputs if node.name.startswith(_ADAPTER)]:
            for reader in list(adapter.outputs[0].outputs):
                reader.inputs = [own if each is adapter.outputs[0] else each for each in reader.inputs]
        # This is kept only if an edit made other nodes read the input, as stacking draws does.
        editor.replace(fed, _batch_first(editor, own, axis))
    shapes = json.loads(model.metadata[_KEY])["shapes"]
    return editor.finish().with_metadata({_KEY: None, SHAPES_KEY: shapes})


def moved_inputs(model: Model) -> list[str]:
    """The inputs that `with_batch_first` changed."""
    return [value.name for _, value in _moved(model)]


def shared_inputs(model: Model) -> list[str]:
    """Those of `moved_inputs` that had no batch axis, and so must be fed the same value in every row."""
    return [value.name for axis, value in _moved(model) if axis is None]


def batch_first_arrays(model: Model, arrays: Feeds) -> Feeds:
    """`arrays`, which are laid out as the model's file declares, as views for its `with_batch_first` version."""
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


def _detached(editor: GraphEditor, name: str) -> gs.Variable:
    """A new input in place of the input `name`. The old tensor keeps its readers, under another name."""
    old = editor.tensor(name)
    new = gs.Variable(name)
    old.name = editor.unique(f"{OWN_PREFIX}{name}")
    editor.graph.inputs = [new if each is old else each for each in editor.graph.inputs]
    return new


def _batch_ahead(axis: int, rank: int) -> list[int]:
    return [axis, *(other for other in range(rank) if other != axis)]


def _batch_first(editor: GraphEditor, own: gs.Variable, axis: int | None) -> gs.Variable:
    """The nodes that do to an input what `batch_first_arrays` does to data."""
    if axis is not None:
        return editor.op("Transpose", own, perm=_batch_ahead(axis, len(own.shape)))
    axes = {value.name: axis for axis, value in _moved(editor.source)}
    batched = next(tensor for tensor in editor.graph.inputs if axes.get(tensor.name, 0) is not None)
    rows = editor.op("Gather", editor.op("Shape", batched), [axes.get(batched.name) or 0])
    return editor.op("Expand", own, editor.op("Concat", rows, [1] * len(own.shape), axis=0))
