"""What each rank of each layer would cost in output error, measured on the dense model.

A layer's spectrum on calibration data says how much of its own output a rank loses. One trial, with that layer alone
truncated, says how much of that loss reaches the model's output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.progress import track
from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import dependents
from lrx.graph.draft import Draft
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.graph.tails import tail_of
from lrx.lowrank.costs import Pair, break_even, forms
from lrx.lowrank.observe import channel_weights, joining, observe
from lrx.lowrank.solve import middle_tap, weighted_spectrum
from lrx.lowrank.svd import Spectrum, as_kernels, as_matrix, decompose
from lrx.lowrank.walk import Walk
from lrx.passes.pairs import Factors, Form, replace_layers
from lrx.runtime.devices import Device

_MEMORY = 2 * 2**30
_TRIAL_SHARE = 0.5  # of the break-even rank


@dataclass(frozen=True, eq=False)
class Directions:
    """A layer's output directions on calibration data, from which a pair of any rank follows."""

    layer: Layer
    spectra: dict[Form, Spectrum]
    scale: Array  # [outputs], the weights under which the spectra were taken
    mean: Array  # [features], of the layer's input

    def factors(self, pair: Pair) -> Factors:
        """The projection on the leading directions, with the mean error moved into the bias."""
        layer, vectors = self.layer, self.spectra[pair.form].vectors[:, : pair.rank]
        scale = np.repeat(self.scale, len(vectors) // len(self.scale))[:, None]
        first, second = (vectors * scale).T @ as_matrix(layer, pair.form), vectors / scale
        lost = as_matrix(layer) - (second @ first).reshape(layer.shape[0], -1)
        shift = layer.attrs.get("alpha", 1.0) * lost @ self.mean
        return Factors(layer, as_kernels(layer, pair.form, first, second), pair.form, shift)


@dataclass(frozen=True, eq=False)
class Surveyed:
    layer: Layer
    harm: dict[Form, Array]  # the model's squared output error at each rank, from 0


def directions(
    model: Model, layers: Sequence[Layer], batches: Sequence[Feeds], device: Device, rng: np.random.Generator
) -> Iterator[tuple[Directions, Walk]]:
    """For each layer in turn, with the walk standing just before it."""
    draft = Draft(model)
    varying = dependents(draft, draft.graph.inputs)
    walk = Walk(model, [layer.input for layer in layers], batches, device)
    counts = joining(walk.sizes, len(batches), _MEMORY)
    for index, layer in enumerate(track(layers, "Measuring layers")):
        tensors = walk.step(model, index, counts[index], [layer.input, layer.output])
        rows = observe(layer, ((t[layer.input], [t[layer.output]]) for t in tensors), counts[index], rng, share=0.3)
        scale, spectra = channel_weights(tail_of(draft, layer, varying)), {}
        for form in forms(layer):
            taps = layer.shape[3] if form is Form.SPATIAL else 1
            matrix = as_matrix(layer, form) * np.repeat(scale, taps)[:, None]
            spectra[form] = weighted_spectrum(matrix, np.ascontiguousarray(middle_tap(rows.x, taps)))
        yield Directions(layer, spectra, scale, rows.mean), walk


def survey(
    model: Model,
    layers: Sequence[Layer],
    batches: Sequence[Feeds],
    trials: int,
    device: Device,
    rng: np.random.Generator,
) -> list[Surveyed]:
    """Survey `layers`, running each one's trial on the first `trials` batches."""
    outputs = [spec.name for spec in model.outputs if spec.dtype.kind == "f"]
    exact: list[Feeds] = []
    surveyed = []
    for found, walk in directions(model, layers, batches, device, rng):
        states = walk.states[:trials]
        exact += map(walk.runner(model, outputs, states[0]), states[len(exact) :]) if len(exact) < len(states) else []
        exact = [{name: tensors[name] for name in outputs} for tensors in exact]
        channel = found.spectra[Form.CHANNEL]
        rank = _trial_rank(found.layer, channel)
        run = walk.runner(replace_layers(model, [found.factors(Pair(rank))]), outputs, states[0])
        error = np.mean([_distance(run(state), dense) for state, dense in zip(states, exact, strict=True)])
        gain = error / (channel.lost(rank) or 1.0)
        surveyed.append(Surveyed(found.layer, {form: gain * _losses(each) for form, each in found.spectra.items()}))
    return surveyed


def _trial_rank(layer: Layer, spectrum: Spectrum) -> int:
    """A typical rank, but one that loses enough to be measured."""
    measurable = int(np.sum(_losses(spectrum)[1:] > 1e-4 * spectrum.total))
    return max(min(int(_TRIAL_SHARE * break_even(layer)), measurable), 1)


def _losses(spectrum: Spectrum) -> Array:
    return np.append(np.cumsum(spectrum.energies[::-1])[::-1], 0.0)


def _distance(outputs: Feeds, exact: Feeds) -> float:
    """Squared error relative to each output's spread. On few inputs it is far steadier than KL."""
    pairs = ((outputs[name].astype(np.float64), dense.astype(np.float64)) for name, dense in exact.items())
    return float(sum(np.mean((new - old) ** 2) / (old.var() or 1.0) for new, old in pairs))


def survey_weights(layers: Sequence[Layer]) -> list[Surveyed]:
    """Without data, all that can be known: the share of its weights' energy that a layer loses."""
    spectra = (
        (layer, {f: decompose(as_matrix(layer, f)) for f in forms(layer)}) for layer in track(layers, "Decomposing")
    )
    return [Surveyed(layer, {f: _losses(s) / (s.total or 1.0) for f, s in each.items()}) for layer, each in spectra]
