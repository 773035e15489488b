"""Each layer's main output directions on calibration data, from which a pair of any rank follows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.algebra.matrices import Matrix, cast, namespace
from lrx.algebra.placement import Algebra, algebra_for, fitting_work
from lrx.calibration.activations import ActivationCache, batch_counts, stops_after
from lrx.calibration.row_sample import RowSample, sample_rows
from lrx.core.tensors import Array, Feeds
from lrx.graph.epilogue import epilogues
from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, forms, taps
from lrx.lowrank.job import PairingJob
from lrx.lowrank.solve import SolverOptions, middle_tap, weighted_spectrum
from lrx.lowrank.svd import Spectrum, as_kernels, as_matrix, decompose
from lrx.passes.pairs import Factors, Form
from lrx.runtime.context import Context

_MEMORY = 2**30  # bytes of activations held between layers
_EFFORT = 0.35


@dataclass(frozen=True, eq=False)
class Directions:
    layer: Layer
    spectra: dict[Form, Spectrum]
    scale: Array  # [outputs], the weights under which the spectra were taken
    input_mean: Array  # [features]
    output_mean: Array  # [outputs]
    algebra: Algebra

    def truncated(self, output: Array, rank: int) -> Array:
        """What the channel pair of this rank gives, where the layer gave `output`."""
        axis = -1 if self.layer.linear else 1
        vectors = self.spectra[Form.CHANNEL].vectors[:, :rank]
        down = (vectors * self.scale[:, None]).astype(np.float32)
        up = (vectors / self.scale[:, None]).astype(np.float32)
        return self.algebra.run(_through_pair, output, axis, self.output_mean, down, up)

    def factors(self, pair: Pair) -> Factors:
        """The projection on the leading directions, with the mean error moved into the bias."""
        layer = self.layer
        vectors = self.spectra[pair.form].vectors[:, : pair.rank]
        scale = np.repeat(self.scale, taps(layer, pair.form))[:, None]
        first = (vectors * scale).T @ as_matrix(layer, pair.form)
        second = vectors / scale
        lost = as_matrix(layer) - (second @ first).reshape(layer.shape[0], -1)
        shift = layer.attrs.get("alpha", 1.0) * lost @ self.input_mean
        return Factors(layer, as_kernels(layer, pair.form, first, second), pair.form, shift)


def find_directions(
    job: PairingJob, layers: Sequence[Layer], batches: Sequence[Feeds], context: Context
) -> Iterator[Directions]:
    """For each layer in turn."""
    cache = ActivationCache(job.model, stops_after(layers), batches, context.device)
    algebra = algebra_for(context, _EFFORT * fitting_work(layers))
    rng = context.rng()
    after = epilogues(job.model, layers)
    counts = batch_counts([cache], _MEMORY)
    for index, layer in enumerate(context.progress.track(layers, "Measuring layers")):
        tensors = cache.advance(index, counts[index], [layer.input, layer.output])
        seen = ((each[layer.input], {"output": each[layer.output]}) for each in tensors)
        share = job.first_token_shares.get(layer.name, 0.0)
        rows = sample_rows(layer, seen, counts[index], share, rng, _EFFORT)
        if layer.shared:  # its pair serves several layers, so it cannot suit the inputs of one
            scale = np.ones(layer.shape[0])
            spectra = {form: algebra.run(decompose, as_matrix(layer, form)) for form in _promising_forms(layer)}
        else:
            scale = after[index].channel_weights
            spectra = {
                form: _spectrum(layer, form, scale, rows, job.solver, algebra) for form in _promising_forms(layer)
            }
        yield Directions(layer, spectra, scale, rows.mean, rows.outputs["output"].mean(axis=0), algebra)


def _through_pair(output: Matrix, axis: int, mean: Matrix, down: Matrix, up: Matrix) -> Matrix:
    xp = namespace(output)
    centred = xp.moveaxis(output, axis, -1) - mean
    return xp.moveaxis(centred @ cast(down, centred.dtype) @ cast(up, centred.dtype).T + mean, -1, axis)


def _spectrum(
    layer: Layer, form: Form, scale: Array, rows: RowSample, options: SolverOptions, algebra: Algebra
) -> Spectrum:
    width = taps(layer, form)
    matrix = as_matrix(layer, form) * np.repeat(scale, width)[:, None]
    x = np.ascontiguousarray(middle_tap(rows.x, width))
    return algebra.run(weighted_spectrum, matrix, x, rows.effective_rows, options)


def _promising_forms(layer: Layer) -> list[Form]:
    """Windows that do not overlap, as in a patch embedding, are a linear layer in all but name."""
    overlapping = layer.shape[2:] and layer.attrs.get("strides", [1])[-1] < layer.shape[-1]
    return forms(layer) if overlapping else [Form.CHANNEL]
