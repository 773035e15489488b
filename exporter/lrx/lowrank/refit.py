"""Data-aware factors: each layer in turn is fitted from the compressed model's inputs to the dense model's outputs.

So every layer, whole or paired, also takes back what it can of the error made before it. Ahead of a residual sum,
the target is the dense sum less the compressed shortcut, which lets a block repair its shortcut too.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from lrx.core.progress import track
from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import dependents
from lrx.graph.draft import Draft
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.graph.tails import Tail, tail_of
from lrx.lowrank.calibration import Calibration
from lrx.lowrank.costs import Pair
from lrx.lowrank.observe import Observed, channel_weights, joining, observe
from lrx.lowrank.solve import solve
from lrx.lowrank.svd import as_kernels, as_matrix
from lrx.lowrank.walk import Walk
from lrx.passes.pairs import Drift, Factors, Form, replace_layers
from lrx.runtime.devices import Device

_MEMORY = 3 * 2**30  # bytes of activations held between layers
_MEASURED_ROWS = 8192


def refit(
    model: Model,
    layers: Sequence[Layer],
    pairs: Mapping[str, Pair],
    calibration: Calibration,
    shares: Mapping[str, float],
    device: Device,
    rng: np.random.Generator,
) -> tuple[Model, dict[str, float]]:
    """Pair the layers named in `pairs`, and refit those of `layers` that come after one of them.

    Returns the new model, and each fitted layer's relative error on the calibration rows.
    """
    draft, batches, unseen = Draft(model), calibration.batches, calibration.unseen
    varying = dependents(draft, draft.graph.inputs)
    disturbed = dependents(draft, [draft.tensor(layer.output) for layer in layers if layer.name in pairs])
    fitted = [layer for layer in layers if layer.output in disturbed]
    dense = Walk(model, [layer.input for layer in fitted], batches, device)
    compressed = Walk(model, [layer.input for layer in fitted], batches, device)
    counts = joining([2 * size for size in dense.sizes], len(batches), _MEMORY)
    current, errors = model, {}
    for index, layer in enumerate(track(fitted, "Fitting layers")):
        tail = tail_of(draft, layer, varying)
        shortcut = [tail.shortcut] if tail.shortcut else []
        exact = dense.step(model, index, counts[index], [layer.output, tail.end, *shortcut])
        approximate = compressed.step(current, index, counts[index], [layer.input, *shortcut])
        problems = _problems(layer, tail, exact, approximate)
        apart = min(unseen, counts[index] // 4) if index else 0  # the first layer has no earlier error to learn
        lead = shares.get(layer.name, 0.0)
        check = observe(layer, islice(problems, apart), apart, lead, rng, effort=0.15) if apart else None
        rows = observe(layer, problems, counts[index] - apart, lead, rng)
        factors, errors[layer.name] = _fit(layer, tail, rows, check, pairs.get(layer.name))
        del rows, check
        current = replace_layers(current, [factors])
    return current, errors


def _problems(
    layer: Layer, tail: Tail, exact: Iterator[Feeds], approximate: Iterator[Feeds]
) -> Iterator[tuple[Array, list[Array]]]:
    """For each batch: the layer's input, and [its dense output, what the rectifier sees, the shortcut's error]."""
    for dense, compressed in zip(exact, approximate, strict=True):
        beside = [dense[layer.output]]
        if dense[tail.end].shape == beside[0].shape:  # a sum that broadcasts is no residual
            beside.append(dense[tail.end])
            if tail.shortcut and dense[tail.shortcut].shape == beside[0].shape:
                beside.append(dense[tail.shortcut] - compressed[tail.shortcut])
        yield compressed[layer.input], beside


def _fit(layer: Layer, tail: Tail, rows: Observed, check: Observed | None, pair: Pair | None) -> tuple[Factors, float]:
    scale, alpha = channel_weights(tail), layer.attrs.get("alpha", 1.0) or 1.0
    target, *rest = rows.beside
    some = np.random.default_rng(0).permutation(len(target))[:_MEASURED_ROWS]
    old_mean, old_var = target.mean(axis=0, dtype=np.float64), target[some].var(axis=0)
    target = _target(rows, tail)
    unseen = (check.x + (check.mean - rows.mean).astype(np.float32), _target(check, tail)) if check else None
    form = pair.form if pair else Form.CHANNEL
    taps = layer.shape[3] if form is Form.SPATIAL else 1
    gate = rest[0] if rest and tail.rectified else None
    prior = as_matrix(layer) * (alpha * scale)[:, None]
    found = solve(prior, rows.x, rows.worth, target, gate, pair.rank if pair else None, taps, unseen)

    undo = np.repeat(alpha * scale, taps)[:, None]
    halves = (found.first / undo,) if found.second is None else _balanced(found.first, found.second / undo)
    matrix = found.matrix / scale[:, None]
    assert layer.bias is not None
    mean = matrix @ rows.mean + layer.bias
    predicted = rows.x[some] @ found.matrix.T.astype(np.float32)
    drift = Drift(mean - old_mean, old_var, predicted.var(axis=0) / scale**2)
    factors = Factors(layer, as_kernels(layer, form, *halves), form, found.bias / scale - mean, drift)
    return factors, _relative_error(predicted + found.bias, target[some], None if gate is None else gate[some])


def _target(rows: Observed, tail: Tail) -> Array:
    """The dense output in the tail's scale, with the shortcut's error added. It overwrites `rows.beside`."""
    target, scale = rows.beside[0], channel_weights(tail)
    target *= scale.astype(np.float32)
    for error in rows.beside[2:]:
        error *= scale == tail.scale  # a channel that is scaled to nothing cannot repair the shortcut
        target += error
    return target


def _balanced(first: Array, second: Array) -> tuple[Array, Array]:
    """Give the second half columns of unit length, as plain SVD does, so that neither half strains float16."""
    lengths = np.linalg.norm(second, axis=0)
    lengths[lengths == 0] = 1
    return first * lengths[:, None], second / lengths


def _relative_error(predicted: Array, target: Array, gate: Array | None) -> float:
    error = predicted - target
    if gate is not None:
        error, target = np.maximum(gate + error, 0) - np.maximum(gate, 0), np.maximum(gate, 0)
    return float(np.linalg.norm(error) / (np.linalg.norm(target) or 1.0))
