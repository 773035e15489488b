"""A float32 model lowered to int8, from start to end."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.calibration.data import Calibration
from lrx.core.tensors import Array
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model
from lrx.passes.fold_norms import fold_norms
from lrx.passes.qdq_activations import Range, place_quantisation
from lrx.passes.qdq_weights import Rounded, with_rounded_tensors
from lrx.precision.choices import INT8, INT8_WEIGHTS, LayerPrecision, Lowered
from lrx.precision.eligibility import fit_skip_reason, gives_an_output
from lrx.precision.fit import RoundingJob, fit_rounded
from lrx.precision.pair_basis import find_pairs, with_balanced_pairs
from lrx.precision.ranges import Extremes, best_ranges, measure_extremes
from lrx.precision.rounding import STORAGE_LIMIT, round_to_nearest
from lrx.precision.sensitivity import rounding_errors
from lrx.precision.smoothing import smooth
from lrx.precision.speed import faster_in_int8
from lrx.runtime.context import Context

TOLERANCE = 0.004  # of the output's variance: the error that one layer's rounded activations may cause
_NEGLIGIBLE = 1 / 10  # of the tolerance

# Bytes of calibration inputs for each step. One ImageNet image is 0.6 MB.
_PAIR_BYTES = 2**25
_RANGE_BYTES = 2**27
_SENSITIVITY_BYTES = 2**22 + 2**20
_FIT_BYTES = 2**27
_SMALL = 1024  # weights; rounding fewer saves nothing


@dataclass(frozen=True, eq=False)
class Int8Job:
    model: Model
    names: Collection[str] | None  # of the layers that may be lowered, if not all may
    calibration: Calibration
    first_token_shares: Mapping[str, float]
    tolerance: float = TOLERANCE


def lower_to_int8(job: Int8Job, context: Context) -> Lowered:
    def usable(model: Model) -> list[Layer]:
        allowed = (layer for layer in find_layers(model) if job.names is None or layer.name in job.names)
        return [layer for layer in allowed if not fit_skip_reason(layer)]

    calibration = job.calibration
    model = fold_norms(job.model, usable(job.model))
    model = with_balanced_pairs(model, find_pairs(usable(model)), calibration.up_to(_PAIR_BYTES), context)
    layers = usable(model)

    in_float = dict.fromkeys(gives_an_output(model, layers), "its output is the model's")
    candidates = faster_in_int8(model, _without(layers, in_float), context)
    in_float |= {x.name: "it is no faster in int8" for x in _without(layers, {*in_float, *_names(candidates)})}
    extremes: Mapping[str, Extremes] = {}
    if candidates:
        tensors = [*place_quantisation(model, candidates).sources.values(), *(x.input for x in candidates)]
        extremes = measure_extremes(model, tensors, candidates, calibration.up_to(_RANGE_BYTES), context)
        batches = calibration.up_to(_SENSITIVITY_BYTES, share=1 / 8)
        errors = rounding_errors(*_smoothed(model, candidates, extremes), batches, context, _NEGLIGIBLE * job.tolerance)
        sensitive = [name for name, error in errors.items() if not error <= job.tolerance]
        in_float |= dict.fromkeys(sensitive, "int8 would change the model's output too much")
        if sensitive:  # which breaks chains, and shorter ones may not pay
            candidates = faster_in_int8(model, _without(layers, in_float), context)
            in_float |= {x.name: "it is no faster in int8" for x in _without(layers, {*in_float, *_names(candidates)})}

    model, integer, ranges = _smoothed(model, candidates, extremes)
    rounded = [layer for layer in usable(model) if layer.name not in in_float or layer.size >= _SMALL]
    shares = {name: job.first_token_shares.get(_whole_name(name), 0.0) for name in _names(rounded)}
    fitting = RoundingJob(model, rounded, integer, ranges, calibration.up_to(_FIT_BYTES), shares)
    tables = _other_tables(model, job.names)
    lowered = with_rounded_tensors(fit_rounded(fitting, context) if rounded else model, tables)
    return Lowered(lowered, _choices(model, job.names, in_float, _names(rounded), tables))


def _smoothed(
    model: Model, layers: Sequence[Layer], extremes: Mapping[str, Extremes]
) -> tuple[Model, list[Layer], dict[str, Range]]:
    """The model with the inputs of `layers` smoothed, those layers as they then are, and the ranges that they need."""
    smoothed = smooth(model, layers, extremes)
    outputs = {layer.output for layer in layers}
    layers = [layer for layer in find_layers(smoothed.model) if layer.output in outputs]
    sources = place_quantisation(smoothed.model, layers).sources.values()
    return smoothed.model, layers, best_ranges(smoothed.extremes, sources)


def _other_tables(model: Model, names: Collection[str] | None) -> dict[str, Rounded]:
    """Embeddings, recurrent weights and those of the layers that cannot be fitted, rounded to the nearest step."""
    layers = [layer for layer in find_layers(model) if names is None or layer.name in names]
    sources = [layer.weight.source for layer in layers if layer.weight and fit_skip_reason(layer)]
    sources += [node.input[0] for node in model.proto.graph.node if node.op_type == "Gather" and names is None]
    cells = [node for node in model.proto.graph.node if node.op_type in ("LSTM", "GRU", "RNN") and names is None]
    recurrent = [name for node in cells for name in node.input[1:3]]  # each [directions, outputs, inputs]
    sources += recurrent
    fixed = model.initializers.keys() - {value.name for value in (*model.proto.graph.input, *model.proto.graph.output)}
    tables = {name: model.values(model.initializers[name]) for name in dict.fromkeys(sources) if name in fixed}
    return {
        name: _rounded_along(values, axis=int(name in recurrent))
        for name, values in tables.items()
        if values.dtype == np.float32 and values.ndim > 1 and values.size >= max(_SMALL, 8 * len(values))
        if np.isfinite(values).all()
    }


def _rounded_along(values: Array, axis: int) -> Rounded:
    rounded = round_to_nearest(values.swapaxes(0, axis), STORAGE_LIMIT)
    return Rounded(rounded.values.swapaxes(0, axis), rounded.scale, axis)


def _choices(
    model: Model,
    names: Collection[str] | None,
    in_float: Mapping[str, str],
    rounded: Collection[str],
    tables: Collection[str],
) -> dict[str, LayerPrecision]:
    choices = {}
    for layer in find_layers(model):
        left_out = "--layers does not name it" if names is not None and layer.name not in names else None
        reason = left_out or fit_skip_reason(layer) or in_float.get(layer.name)
        stored = layer.name in rounded or (layer.weight and layer.weight.source in tables)
        choices[layer.name] = LayerPrecision(
            INT8 if not reason else INT8_WEIGHTS if stored else layer.precision, reason
        )
    return choices


def _without(layers: Sequence[Layer], names: Collection[str]) -> list[Layer]:
    return [layer for layer in layers if layer.name not in names]


def _names(layers: Sequence[Layer]) -> list[str]:
    return [layer.name for layer in layers]


def _whole_name(name: str) -> str:
    return name.removesuffix(".first").removesuffix(".second")
