"""The nodes that measure how far an input lies from the training data, in two ways.

channels  the Mahalanobis distance of its channels' means and variances at a few layers. It notices inputs of
          another kind altogether, such as noise or images that were not normalised.
features  the cosine distance from its last layer's input to the nearest group of training inputs. It notices
          inputs of the right kind that show something else.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model

_TINY = np.array(1e-12, np.float32)
_VARIANCE_FLOOR = np.array(1e-3, np.float32)  # of the mean over the channels; it keeps dead channels from dominating
_ROUNDING = np.array(1e-6, np.float32)  # of the squared mean: less variance than this cannot be told from none


@dataclass(frozen=True)
class Probe:
    """A tensor whose channels are looked at. Its first axis is the batch."""

    tensor: str  # empty for the model's output
    channels: int
    channel_axis: int  # 1 or -1
    has_positions: bool  # such as pixels or tokens
    step: int = 1  # of a wide tensor, only every so many channels count
    mask: str = ""  # the model's input that is 0 at padded positions


@dataclass(frozen=True, eq=False)
class NoveltyTables:
    probes: Sequence[Probe]  # the last gives the features, and the others the channel statistics
    centre: Array  # [statistics]
    scale: Array
    axes: Array  # float16 [statistics, directions]: the principal ones of the standardised statistics
    variances: Array  # [directions + 1]: along each axis, and last the mean of those along all other directions
    feature_centre: Array  # [features]
    groups: Array  # float16 [features, groups]: unit vectors


def descriptors(model: Model, probes: Sequence[Probe]) -> Model:
    """A model whose outputs are each input's channel statistics and features. `model` has one output."""
    editor = GraphEditor(model)
    editor.graph.outputs = list(_described(editor, probes))
    return editor.finish(prune=True)


def with_distances(model: Model, tables: NoveltyTables | None) -> Model:
    """`model`, whose one output is followed by the two distances [N, 2] if there are `tables`."""
    if tables is None:
        return model
    editor = GraphEditor(model)
    statistics, features = _described(editor, tables.probes)
    both = _channel_distance(editor, statistics, tables), _feature_distance(editor, features, tables)
    editor.graph.outputs.append(editor.op("Concat", *both, axis=1))
    return editor.finish()


def _described(editor: GraphEditor, probes: Sequence[Probe]) -> tuple[gs.Variable, gs.Variable]:
    pieces = []
    for probe in probes[:-1]:
        mean, var = _moments(editor, probe)
        if var is None:
            pieces.append(mean)
            continue
        floor = editor.op("Mul", editor.along("ReduceMean", var, [1]), _VARIANCE_FLOOR)
        rounding = editor.op("Mul", editor.op("Mul", mean, mean), _ROUNDING)
        var = editor.op("Sum", var, floor, rounding, _TINY)
        pieces += [editor.op("Div", mean, editor.op("Sqrt", var)), editor.op("Log", var)]
    return editor.op("Concat", *pieces, axis=1), _moments(editor, probes[-1])[0]


def _moments(editor: GraphEditor, probe: Probe) -> tuple[gs.Variable, gs.Variable | None]:
    """[N, channels]: the mean over the positions and, if there are several, the variance."""
    x = editor.cast(editor.tensor(probe.tensor) if probe.tensor else editor.graph.outputs[0], np.float32)
    last = probe.channel_axis == -1
    shape = [0, -1] if not probe.has_positions else [0, -1, probe.channels] if last else [0, 0, -1]
    x = editor.op("Reshape", x, shape)
    if probe.step > 1:
        x = editor.op("Slice", x, [0], [probe.channels], [probe.channel_axis], [probe.step])
    if not probe.has_positions:
        return x, None

    def average(values: gs.Tensor) -> gs.Variable:
        if not probe.mask:
            return editor.along("ReduceMean", values, [1 if last else 2])
        weights = editor.op("Reshape", editor.cast(editor.tensor(probe.mask), np.float32), [0, 1, -1])
        total = editor.op("Max", editor.along("ReduceSum", weights, [2]), _TINY)
        return editor.op("Div", editor.op("MatMul", weights, values), total)

    mean = average(x)
    deviation = editor.op("Sub", x, mean)
    var = average(editor.op("Mul", deviation, deviation))
    return editor.op("Reshape", mean, [0, -1]), editor.op("Reshape", var, [0, -1])


def _channel_distance(editor: GraphEditor, statistics: gs.Tensor, tables: NoveltyTables) -> gs.Variable:
    """[N, 1]: the logarithm of the squared distance."""
    variances = tables.variances.astype(np.float32)
    standardised = editor.op("Div", editor.op("Sub", statistics, tables.centre), tables.scale)
    axes = editor.cast(editor.constant("novelty.axes", tables.axes), np.float32)
    along = editor.op("MatMul", standardised, axes)
    across = editor.op("Sub", standardised, editor.op("MatMul", along, editor.op("Transpose", axes, perm=[1, 0])))
    principal = _squared_length(editor, editor.op("Div", along, np.sqrt(variances[:-1])))
    rest = editor.op("Div", _squared_length(editor, across), variances[-1:])
    return editor.op("Log", editor.op("Sum", principal, rest, np.ones(1, np.float32)))


def _feature_distance(editor: GraphEditor, features: gs.Tensor, tables: NoveltyTables) -> gs.Variable:
    """[N, 1]: one less the highest cosine."""
    centred = editor.op("Sub", features, tables.feature_centre)
    groups = editor.cast(editor.constant("novelty.groups", tables.groups), np.float32)
    nearest = editor.along("ReduceMax", editor.op("MatMul", centred, groups), [1])
    length = editor.op("Sqrt", editor.op("Add", _squared_length(editor, centred), _TINY))
    return editor.op("Sub", np.ones(1, np.float32), editor.op("Div", nearest, length))


def _squared_length(editor: GraphEditor, x: gs.Tensor) -> gs.Variable:
    return editor.along("ReduceSum", editor.op("Mul", x, x), [1])
