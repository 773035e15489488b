"""Evening out an activation's channels before they share one scale (SmoothQuant, Xiao et al. 2023).

Wx = (W·s)(x/s) for any factor s of each channel. Dividing by s is free where a LayerNorm or the layer before can do it;
elsewhere it costs a Mul, which must then earn its time.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.constants import Weight, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.pairs import Factors, replace_layers
from lrx.passes.qdq_activations import place_quantisation
from lrx.precision.ranges import Extremes
from lrx.precision.rounding import COMPUTE_LIMIT

# s = (the channel's range)^a / (its largest weight)^b
_EXPONENTS = ((0.25, 0.0), (0.5, 0.0), (0.75, 0.0), (0.5, 0.25), (0.5, 0.5), (0.75, 0.25))
_FREE_GAIN = 1.1  # by how much the error must fall
_PAID_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class Smoothed:
    model: Model
    extremes: Mapping[str, Extremes]


def smooth(model: Model, layers: Sequence[Layer], extremes: Mapping[str, Extremes]) -> Smoothed:
    """For the inputs of `layers`, which are to compute in int8."""
    editor = GraphEditor(model)
    in_uint8 = place_quantisation(model, layers).everywhere
    by_output = {layer.output: layer for layer in layers}
    readers = defaultdict(list)
    for layer in layers:
        readers[layer.input].append(layer)
    changed = dict(extremes)
    columns: dict[str, Array] = {}  # by layer output: the factors of its inputs, and the divisors of its outputs
    rows: dict[str, Array] = {}
    for name, group in readers.items():
        tensor = editor.tensor(name)
        if any(layer.linear != group[0].linear for layer in group) or extremes[name].low.shape[1] != _inputs(group[0]):
            continue
        norm, maker = _absorber(editor, tensor, group, by_output)
        if name in in_uint8 and maker is None:
            continue
        factors, gain = _best_factors(extremes[name], group)
        if gain < (_FREE_GAIN if norm or maker else _PAID_GAIN):
            continue
        columns |= {layer.output: factors for layer in group}
        if maker:
            rows[maker.output] = factors
        elif norm:
            _divide_norm(editor, norm, factors)
        else:
            name = _divide_input(editor, tensor, group, factors)
        changed[name] = extremes[tensor.name].divided(factors)
    rescaled = [
        _rescaled(layer, columns.get(layer.output), rows.get(layer.output))
        for layer in layers
        if layer.output in columns or layer.output in rows
    ]
    return Smoothed(replace_layers(editor.finish(), rescaled), changed)


def _inputs(layer: Layer) -> int:
    return int(layer.shape[1] * layer.attrs.get("group", 1))


def _absorber(
    editor: GraphEditor, tensor: gs.Tensor, group: Sequence[Layer], layers: Mapping[str, Layer]
) -> tuple[gs.Node | None, Layer | None]:
    """The LayerNorm or else the layer that can divide `tensor` for free, if only `group` reads its values."""
    own = {layer.output for layer in group}
    outputs = {each.name for each in editor.graph.outputs}
    others = [node for node in tensor.outputs if node.op != "Shape" and node.outputs[0].name not in own]
    if others or not tensor.inputs or tensor.name in outputs:
        return None, None
    node = tensor.inputs[0]
    if node.op == "LayerNormalization" and group[0].linear and node.attrs.get("axis", -1) == -1:
        stored = all(isinstance(weight(editor, each), Weight) for each in node.inputs[1:] if each.name)
        return node if stored else None, None
    if node.op == "Relu" and len(node.inputs[0].outputs) == 1 and node.inputs[0].name not in outputs:
        tensor = node.inputs[0]
    maker = layers.get(tensor.name)
    return None, maker if maker and maker.linear == group[0].linear else None


def _best_factors(extremes: Extremes, group: Sequence[Layer]) -> tuple[Array, float]:
    """The factors with the least predicted error at the layers' outputs, and how many times less that is."""
    low = np.minimum(extremes.low.min(axis=0), 0).astype(np.float64)
    high = np.maximum(extremes.high.max(axis=0), 0).astype(np.float64)
    energy = np.maximum(extremes.low**2, extremes.high**2).mean(axis=0) / (9 if extremes.positions > 1 else 1)
    peaks = [_by_channel(layer, np.abs(layer.kernel), np.max) for layer in group]  # each [outputs, inputs]
    sums = [_by_channel(layer, np.square(layer.kernel), np.sum).sum(axis=0) for layer in group]

    def error(factors: Array) -> float:
        step = ((high / factors).max() - (low / factors).min()) / 255
        total = step**2 * float(np.sum(sums, axis=0) @ factors**2)
        for layer, peak in zip(group, peaks, strict=True):
            if layer.attrs.get("group", 1) == 1:  # compensated rounding leaves about half of the weights' error
                steps = (peak * factors.astype(np.float32)).max(axis=1) / COMPUTE_LIMIT
                taps = layer.size // peak.size
                total += 0.5 * taps * float(steps @ steps) * float(energy @ factors**-2)
        return total

    spans = _floored(np.maximum(high, -low))
    weights = _floored(np.max([peak.max(axis=0) for peak in peaks], axis=0).astype(np.float64))
    candidates = [spans**a / weights**b for a, b in _EXPONENTS]
    errors = [error(factors) for factors in candidates]
    best = candidates[int(np.argmin(errors))]
    return (best / np.median(best)).astype(np.float32), error(np.ones_like(best)) / (min(errors) or np.inf)


def _floored(sizes: Array) -> Array:
    """A channel that was quiet on the calibration data may not be on other data, so it gets little gain."""
    return np.asarray(np.maximum(sizes, 0.25 * np.median(sizes[sizes > 0]) if sizes.any() else 1.0))


def _by_channel(layer: Layer, values: Array, reduce: object) -> Array:
    """[outputs in a group, inputs], from an array shaped like the layer's kernel."""
    assert callable(reduce)
    groups = layer.attrs.get("group", 1)
    reduced = reduce(values.reshape(groups, layer.shape[0] // groups, layer.shape[1], -1), axis=3)
    return np.asarray(reduced.transpose(1, 0, 2).reshape(layer.shape[0] // groups, -1))


def _divide_norm(editor: GraphEditor, norm: gs.Node, factors: Array) -> None:
    for index, tensor in enumerate(norm.inputs[1:], start=1):
        if tensor.name and isinstance(stored := weight(editor, tensor), Weight):
            norm.inputs[index] = editor.constant(stored.source, (stored.values / factors).astype(np.float32))


def _divide_input(editor: GraphEditor, tensor: gs.Tensor, group: Sequence[Layer], factors: Array) -> str:
    divided = editor.op("Mul", tensor, (1 / factors).reshape(-1, *[1] * (len(group[0].shape) - 2)))
    for layer in group:
        editor.tensor(layer.output).inputs[0].inputs[0] = divided
    return str(divided.name)


def _rescaled(layer: Layer, columns: Array | None, rows: Array | None) -> Factors:
    window = [1] * (len(layer.shape) - 2)
    kernel = layer.kernel
    if columns is not None:
        groups = layer.attrs.get("group", 1)
        kernel = kernel * np.repeat(columns.reshape(groups, -1, *window), layer.shape[0] // groups, axis=0)
    if rows is None:
        return Factors(layer, (kernel,))
    assert layer.bias is not None
    shift = layer.bias / rows - layer.bias if layer.bias.any() else None
    return Factors(layer, (kernel / rows.reshape(-1, 1, *window),), shift=shift)
