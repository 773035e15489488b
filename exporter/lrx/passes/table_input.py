"""Letting a model take a table's rows as they are, and answer in the units of its target."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.features import Features
from lrx.core.tensors import Array
from lrx.graph.batch_axes import dims_of
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.passes.guard import stop_unless_zero


@dataclass(frozen=True)
class ColumnScaling:
    """The model takes (features − means) / stds, with each row in the shape `row_shape`."""

    means: Array  # [features]
    stds: Array
    row_shape: tuple[int, ...]
    features: Features | None = None  # if any column is categorical
    category_counts: tuple[int, ...] = ()  # for each column; 0 for one of numbers


def with_table_input(model: Model, scaling: ColumnScaling) -> Model:
    """`model`, with unscaled float32 [N, columns] in place of its one input."""
    editor = GraphEditor(model)
    spec = model.inputs[0]
    batch = next(iter(dims_of(model.input_declarations[0])), None) or "batch"
    values = editor.replace_input(spec.name, np.float32, [batch, len(scaling.category_counts or scaling.means)])
    if scaling.features:
        values = _features(editor, _known_categories(editor, values, scaling.category_counts), scaling.features)
    if spec.dtype.kind == "f":
        wide = np.promote_types(spec.dtype, np.float32)
        centred = editor.op("Sub", editor.cast(values, wide), scaling.means.astype(wide))
        values = editor.op("Div", centred, scaling.stds.astype(wide))
    if len(scaling.row_shape) != 1:
        values = editor.op("Reshape", values, [0, *scaling.row_shape])
    editor.replace(editor.tensor(spec.name), editor.cast(values, spec.dtype))
    return editor.finish()


def _features(editor: GraphEditor, cells: gs.Tensor, features: Features) -> gs.Variable:
    values = editor.op("Gather", cells, features.sources, axis=1)
    matches = editor.cast(editor.op("Equal", values, features.indicated.astype(np.float32)), np.float32)
    return editor.op("Where", features.indicated < 0, values, matches)


def _known_categories(editor: GraphEditor, cells: gs.Tensor, counts: tuple[int, ...]) -> gs.Variable:
    """`cells`. A number that is no category's stops the run, because it would pass for one that has no indicator."""
    columns = np.flatnonzero(counts)
    numbers = editor.op("Gather", cells, columns, axis=1)
    last = np.array(counts, np.float32)[columns] - 1
    nearest = editor.op("Min", editor.op("Max", editor.op("Round", numbers), np.zeros(1, np.float32)), last)
    unknown = editor.cast(editor.op("Not", editor.op("Equal", numbers, nearest)), np.int64)
    return stop_unless_zero(editor, editor.op("ReduceSum", unknown, keepdims=0), cells, "unknown_category")


def in_target_units(model: Model, name: str, mean: float, std: float) -> Model:
    """`model`, whose output `name` is now float32, and multiplied by `std` with `mean` added."""
    editor = GraphEditor(model)
    standardised = editor.tensor(name)
    editor.reserve_output_name(name)
    scaled = editor.op("Mul", editor.cast(standardised, np.float32), np.array(std, np.float32))
    result = editor.op("Add", scaled, np.array(mean, np.float32))
    declared = next(value for value in model.proto.graph.output if value.name == name)
    result.name = name
    result.dtype = np.dtype(np.float32)
    result.shape = dims_of(declared) if declared.type.tensor_type.HasField("shape") else None
    editor.graph.outputs = [result if output is standardised else output for output in editor.graph.outputs]
    return editor.finish(keep_shapes=False)
