"""What each rank of each layer would cost in error at the model's output, measured on the dense model.

A layer's spectrum on calibration data says how much of its own output a rank loses. Running the model with that layer
alone truncated says how much of that loss reaches the model's output.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.algebra.placement import algebra_for, decomposing_work
from lrx.calibration.perturbation import Downstream
from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.layers import Layer
from lrx.lowrank.costs import break_even, forms
from lrx.lowrank.directions import find_directions
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import skip_reasons, weight_groups
from lrx.lowrank.svd import Spectrum, as_matrix, decompose
from lrx.passes.pairs import Form
from lrx.runtime.context import Context

_INPUT_BYTES = 3 * 2**25  # about 160 ImageNet images
_TESTED_SHARES = (0.6, 0.2)  # of the break-even rank
_PERTURBED_SHARE = 1 / 32  # of the batches

Curves = dict[Form, Array]  # the model's squared output error at each rank, from 0


@dataclass(frozen=True, eq=False)
class WeightSensitivity:
    layers: Sequence[Layer]  # those that read one stored weight, and so get one pair
    output_error: Curves


@dataclass(frozen=True, eq=False)
class Sensitivity:
    weights: Sequence[WeightSensitivity]
    skipped: dict[str, str]  # why each of the other layers cannot be paired


def measure_sensitivity(job: PairingJob, context: Context) -> Sensitivity:
    skipped = skip_reasons(job.layers, force=False, calibrated=job.calibration is not None)
    layers = [layer for layer in job.layers if layer.name not in skipped]
    if not layers:
        example = "".join(f" {name}: {reason}." for name, reason in list(skipped.items())[:1])
        raise LrxError(f"The model has no layer that can be factorised.{example}")
    measured = _on_data(job, layers, context) if job.calibration else _from_weights(layers, context)
    curves = dict(zip((layer.name for layer in layers), measured, strict=True))
    weights = [
        WeightSensitivity(group, _summed([curves[layer.name] for layer in group])) for group in weight_groups(layers)
    ]
    return Sensitivity(weights, skipped)


def _on_data(job: PairingJob, layers: Sequence[Layer], context: Context) -> Iterator[Curves]:
    """The perturbed runs use other batches than the directions come from, which would flatter a layer with few rows."""
    assert job.calibration is not None
    batches = job.calibration.up_to(_INPUT_BYTES)
    reserved = math.ceil(_PERTURBED_SHARE * len(batches))
    downstream = Downstream(job.model, layers, batches[:reserved], context.device)
    for index, found in enumerate(find_directions(job, layers, batches[reserved:] or batches, context)):
        losses = _losses(found.spectra[Form.CHANNEL])
        states = list(downstream.cache.advance(index, reserved, [found.layer.output]))
        error = downstream.output_error(index, states)
        outputs = [state[found.layer.output] for state in states]
        ranks = _tested_ranks(found.layer, losses)
        gains = [error(found.truncated(each, rank) for each in outputs) / (losses[rank] or 1.0) for rank in ranks]
        yield {form: _output_error(_losses(each), losses[ranks], gains) for form, each in found.spectra.items()}


def _from_weights(layers: Sequence[Layer], context: Context) -> Iterator[Curves]:
    """Without data, all that can be known is the share of its weights' energy that a layer loses."""
    algebra = algebra_for(context, decomposing_work(layers))
    for layer in context.progress.track(layers, "Decomposing"):
        spectra = {form: algebra.run(decompose, as_matrix(layer, form)) for form in forms(layer)}
        yield {form: _losses(spectrum) / (spectrum.total or 1.0) for form, spectrum in spectra.items()}


def _summed(curves: Sequence[Curves]) -> Curves:
    common = [form for form in curves[0] if all(form in each for each in curves)]
    return {form: np.sum([each[form] for each in curves], axis=0) for form in common}


def _tested_ranks(layer: Layer, losses: Array) -> list[int]:
    """A typical rank and a low one, each losing enough to be measured."""
    measurable = int(np.sum(losses[1:] > 1e-4 * losses[0]))
    return sorted({max(min(int(share * break_even(layer)), measurable), 1) for share in _TESTED_SHARES}, reverse=True)


def _output_error(losses: Array, tested: Array, gains: Sequence[float]) -> Array:
    """The error for each unit of loss follows a power law between the tested ranks, and is constant beyond them."""
    at, known, values = (np.log(np.maximum(each, 1e-300)) for each in (losses, tested, gains))
    return np.maximum.accumulate((losses * np.exp(np.interp(at, known, values)))[::-1])[::-1]


def _losses(spectrum: Spectrum) -> Array:
    """The energy lost at each rank, from 0."""
    return np.append(np.cumsum(spectrum.energies[::-1])[::-1], 0.0)
