"""The range of each activation: the one with the least error, between coarse steps and clipped peaks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.qdq_activations import Range
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_SHARES = np.geomspace(1, 0.2, 24)  # of the largest value seen
_MOST_EXTREMES = 2**22  # numbers kept of one tensor
# A clipped peak has neighbours that are clipped too, and their errors all point one way. Rounding errors cancel.
_CLIPPING_WEIGHT = 4


@dataclass(frozen=True, eq=False)
class Extremes:
    """The least and the greatest value of each channel of a tensor, in each input."""

    low: Array  # [inputs, channels]
    high: Array
    positions: int  # how many values each of them is the extreme of

    def divided(self, factors: Array) -> "Extremes":
        return Extremes(self.low / factors, self.high / factors, self.positions)


def measure_extremes(
    model: Model, tensors: Iterable[str], layers: Sequence[Layer], batches: Sequence[Feeds], context: Context
) -> dict[str, Extremes]:
    """A tensor's channels are those that `layers` see: on the last axis for a linear layer, else on the second."""
    names = list(dict.fromkeys(tensors))
    (shapes,) = measure_shapes(model, names, batches[0])
    channels_last = {layer.input for layer in layers if layer.linear}
    editor = GraphEditor(model)
    editor.graph.outputs = []
    positions = {}
    for name in names:
        rank = len(shapes[name])
        axes = list(range(1, rank - 1) if name in channels_last else range(2, rank))
        positions[name] = math.prod(shapes[name][axis] for axis in axes)
        for reduction in ("ReduceMin", "ReduceMax"):
            tensor = editor.tensor(name)
            reduced = editor.along(reduction, tensor, axes, keepdims=0) if axes else editor.op("Identity", tensor)
            editor.graph.outputs.append(reduced)
    session = Session(editor.finish(prune=True), context.device)
    runs = [list(session.run(batch).values()) for batch in context.progress.track(batches, "Measuring ranges")]
    found = {}
    for index, name in enumerate(names):
        low, high = (_stacked([run[2 * index + side] for run in runs]) for side in (0, 1))
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            raise LrxError(f"{name}: holds NaN or infinity on the calibration data. Check its preprocessing.")
        found[name] = Extremes(low, high, positions[name])
    return found


def best_ranges(extremes: Mapping[str, Extremes], names: Iterable[str]) -> dict[str, Range]:
    return {name: best_range(extremes[name]) for name in dict.fromkeys(names)}


def best_range(extremes: Extremes) -> Range:
    """Zero is always in the range and exact, since padding is zero."""
    tops = max(float(extremes.high.max()), 0.0) * _SHARES
    bottoms = max(float(-extremes.low.min()), 0.0) * _SHARES
    clipping = _clipping_error(extremes.high, tops)[:, None] + _clipping_error(-extremes.low, bottoms)
    steps = (tops[:, None] + bottoms) / 255
    rounding = extremes.high.size * extremes.positions * steps**2 / 12
    weight = _CLIPPING_WEIGHT * math.sqrt(extremes.positions)
    top, bottom = np.unravel_index((rounding + weight * clipping).argmin(), steps.shape)
    scale = float(steps[top, bottom]) or 1.0
    return Range(scale, round(float(bottoms[bottom]) / scale))


def _clipping_error(peaks: Array, limits: Array) -> Array:
    beyond = peaks[peaks > limits[-1]].astype(np.float64)
    return np.array([np.square(np.maximum(beyond - limit, 0)).sum() for limit in limits])


def _stacked(parts: list[Array]) -> Array:
    rows = np.concatenate([np.atleast_2d(part) for part in parts])
    return rows[: max(_MOST_EXTREMES // rows.shape[1], 1)]
