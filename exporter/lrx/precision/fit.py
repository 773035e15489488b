"""Fitting the rounded weights, layer after layer, from the quantised model's inputs to the float model's outputs.

So each layer takes back what it can of the rounding before it, a residual block repairs its shortcut, and the mean
error goes into the bias.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.algebra.cholesky import cholesky, solve_factorised
from lrx.algebra.matrices import Matrix, add_to_diagonal, gram, namespace, product
from lrx.algebra.placement import Algebra, algebra_for, fitting_work
from lrx.calibration.activations import ActivationCache, batch_counts, stops_after
from lrx.calibration.row_sample import RowSample, sample_rows
from lrx.calibration.rows import kernel_as_matrix, matrix_as_kernel
from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import Epilogue, epilogues
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model
from lrx.passes.qdq_activations import Range, place_quantisation, uint8_name, with_quantised_activations
from lrx.passes.qdq_weights import Rounded, RoundedLayer, with_rounded_layers
from lrx.precision.eligibility import bias_is_fusable
from lrx.precision.rounding import (
    COMPUTE_LIMIT,
    STORAGE_LIMIT,
    channel_scales,
    mean_output,
    round_to_nearest,
    round_with_compensation,
    with_room_for_bias,
)
from lrx.runtime.context import Context

_MEMORY = 2**30  # bytes of the float model's activations held between layers
_WIDEST = 10_000  # features; a wider layer's covariance would take gigabytes
_SHRINKAGE = 4.0  # the ridge is this × features / rows
_EFFORT = 0.4


@dataclass(frozen=True, eq=False)
class RoundingJob:
    model: Model
    layers: Sequence[Layer]  # all whose weights are rounded, in running order
    integer: Sequence[Layer]  # those among them that compute in int8
    ranges: Mapping[str, Range]
    batches: Sequence[Feeds]
    first_token_shares: Mapping[str, float]


def fit_rounded(job: RoundingJob, context: Context) -> Model:
    sources = place_quantisation(job.model, job.integer).sources
    input_scales = {layer.output: job.ranges[sources[layer.input]].scale for layer in job.integer}
    fusable = bias_is_fusable(job.model, job.integer, job.batches[0])
    quantised = with_quantised_activations(job.model, job.integer, job.ranges)
    done: dict[str, RoundedLayer] = {}

    def with_fitted_weights(part: Model) -> Model:
        return with_rounded_layers(part, [done[n.output[0]] for n in part.proto.graph.node if n.output[0] in done])

    inputs = {layer.output: layer.input for layer in find_layers(quantised)}
    after = epilogues(job.model, job.layers)
    shortcuts = _as_summed(quantised, after)
    # An integer layer's batches wait as uint8, ahead of the DequantizeLinear that its kernel is fused with.
    stops = [uint8_name(x.input) if x.output in input_scales else inputs[x.output] for x in job.layers]
    exact = ActivationCache(job.model, stops_after(job.layers), job.batches, context.device)
    rounded = ActivationCache(quantised, stops, job.batches, context.device, with_fitted_weights)
    counts = batch_counts([exact], _MEMORY)
    algebra = algebra_for(context, _EFFORT * fitting_work(job.layers))
    rng = context.rng()
    for index, layer in enumerate(context.progress.track(job.layers, "Rounding the weights")):
        shortcut = (after[index].shortcut, shortcuts[index]) if shortcuts[index] else ()
        grouped = layer.attrs.get("group", 1) > 1
        wanted = exact.advance(index, counts[index], [layer.input if grouped else layer.output, *shortcut[:1]])
        given = rounded.advance(index, counts[index], [inputs[layer.output], *shortcut[1:]])
        input_scale = input_scales.get(layer.output)
        if grouped:
            kernel, shift = _fit_grouped(
                layer, input_scale, _means(wanted, layer.input), _means(given, inputs[layer.output])
            )
        else:
            examples = _examples(layer, inputs[layer.output], shortcut, wanted, given)
            share = job.first_token_shares.get(layer.name, 0.0)
            rows = sample_rows(layer, examples, counts[index], share, rng, _EFFORT)
            kernel, shift = _fit(layer, input_scale, rows, algebra)
            del rows  # or they would still be held while the next layer's are sampled
        done[layer.output] = RoundedLayer(layer, kernel, shift, input_scale, layer.output in fusable)
    return with_rounded_layers(quantised, done.values())


def _as_summed(quantised: Model, after: Sequence[Epilogue]) -> list[str | None]:
    """Each plain shortcut as the quantised model adds it, which is behind a DequantizeLinear if it is held as uint8."""
    editor = GraphEditor(quantised)
    names: list[str | None] = []
    for epilogue in after:
        name = epilogue.shortcut if (epilogue.scale == 1).all() else None
        if name and all(node.op == "QuantizeLinear" for node in editor.tensor(name).outputs):
            readers = editor.tensor(uint8_name(name)).outputs
            name = next(node.outputs[0].name for node in readers if node.op == "DequantizeLinear")
        names.append(name)
    return names


def _examples(
    layer: Layer, x: str, shortcut: tuple[str | None, ...], wanted: Iterator[Feeds], given: Iterator[Feeds]
) -> Iterator[tuple[Array, Feeds]]:
    for exact, rounded in zip(wanted, given, strict=True):
        outputs = {"output": exact[layer.output]}
        if shortcut and exact[str(shortcut[0])].shape == outputs["output"].shape:
            outputs |= {"exact shortcut": exact[str(shortcut[0])], "rounded shortcut": rounded[str(shortcut[1])]}
        yield rounded[x], outputs


def _fit(layer: Layer, input_scale: float | None, rows: RowSample, algebra: Algebra) -> tuple[Rounded, Array]:
    """The rounded kernel, and the shift of the bias."""
    limit = STORAGE_LIMIT if input_scale is None else COMPUTE_LIMIT
    y = rows.outputs["output"]
    if "exact shortcut" in rows.outputs:
        y += rows.outputs["exact shortcut"] - rows.outputs["rounded shortcut"]
    matrix = kernel_as_matrix(layer.kernel).astype(np.float32)
    if matrix.shape[1] > _WIDEST:
        scale = with_room_for_bias(channel_scales(matrix, limit), layer, input_scale)
        steps = round_to_nearest(matrix, limit, scale).values
    else:
        order, variances, refitted, root = algebra.run(_refit, matrix, rows.x, y, rows.effective_rows)
        scale = with_room_for_bias(channel_scales(refitted, limit, variances), layer, input_scale)
        steps = round_with_compensation(refitted, scale, limit, root)[:, np.argsort(order)]
    shift = y.mean(axis=0, dtype=np.float64) - scale * (steps @ rows.mean) - layer.bias
    return Rounded(matrix_as_kernel(steps, layer.shape), scale), shift


def _refit(matrix: Matrix, x: Matrix, y: Matrix, effective_rows: float) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """The inputs' order by variance, and in that order their variances, the refitted matrix and the covariance's root.

    Rounding starts from the end, so the inputs that vary most are rounded first.
    """
    xp = namespace(x)
    covariance = gram(x) / len(y)
    pull = product(y.T, x) / len(y) - product(matrix, covariance)
    variances = covariance.diagonal()
    order = xp.argsort(variances, stable=True)
    ordered = variances[order]
    strength = max(_SHRINKAGE * len(order) / effective_rows, 0.01)
    add_to_diagonal(covariance, strength * (variances + 0.01 * (variances.mean() or 1.0)))
    root = cholesky(covariance[order[:, None], order].T, overwrite=True)
    return order, ordered, matrix[:, order] + solve_factorised(root, pull[:, order].T).T, root


def _fit_grouped(layer: Layer, input_scale: float | None, exact_mean: Array, mean: Array) -> tuple[Rounded, Array]:
    """Each output has few weights here, so they are rounded to the nearest step, and only the mean is put right."""
    limit = STORAGE_LIMIT if input_scale is None else COMPUTE_LIMIT
    scale = with_room_for_bias(channel_scales(layer.kernel.reshape(layer.shape[0], -1), limit), layer, input_scale)
    kernel = round_to_nearest(layer.kernel, limit, scale)
    rounded_mean = mean_output(layer, kernel.values * kernel.broadcast_scale, mean)
    shift = mean_output(layer, layer.kernel, exact_mean) - rounded_mean
    return kernel, shift


def _means(batches: Iterator[Feeds], name: str) -> Array:
    """[channels], of a convolution's input."""
    means = [each[name].reshape(*each[name].shape[:2], -1).mean(axis=2) for each in batches]
    return np.asarray(np.concatenate(means).mean(axis=0, dtype=np.float64))
