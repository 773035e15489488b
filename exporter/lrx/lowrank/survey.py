"""What each rank of each layer would cost in output error, measured on the dense model.

A layer's spectrum on calibration data says how much of its own output a rank loses. Trials with that layer alone
truncated say how much of that loss reaches the model's output.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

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
from lrx.lowrank.trials import Trials
from lrx.lowrank.walk import Walk
from lrx.passes.pairs import Factors, Form
from lrx.runtime.devices import Device

_MEMORY = 2 * 2**30
_TRIAL_SHARES = (0.6, 0.2)  # of the break-even rank
_TRIED = 1 / 16  # of the batches


@dataclass(frozen=True, eq=False)
class Directions:
    """A layer's output directions on calibration data, from which a pair of any rank follows."""

    layer: Layer
    spectra: dict[Form, Spectrum]
    scale: Array  # [outputs], the weights under which the spectra were taken
    mean: Array  # [features], of the layer's input
    centre: Array  # [outputs], the mean of its output

    def truncated(self, output: Array, rank: int) -> Array:
        """What the channel pair of this rank gives, where the layer gave `output`."""
        axis, vectors = -1 if self.layer.linear else 1, self.spectra[Form.CHANNEL].vectors[:, :rank]
        down, up = ((vectors * scale[:, None]).astype(np.float32) for scale in (self.scale, 1 / self.scale))
        return np.moveaxis((np.moveaxis(output, axis, -1) - self.centre) @ down @ up.T + self.centre, -1, axis)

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
    model: Model,
    layers: Sequence[Layer],
    batches: Sequence[Feeds],
    shares: Mapping[str, float],
    device: Device,
    rng: np.random.Generator,
    unseen: int = 0,
) -> Iterator[tuple[Directions, Walk]]:
    """For each layer in turn, with the walk standing just before it.

    `shares` are those of `first_token_shares`. The first `unseen` batches walk along, but are not looked at.
    """
    draft = Draft(model)
    varying = dependents(draft, draft.graph.inputs)
    walk = Walk(model, [layer.input for layer in layers], batches, device)
    counts = joining(walk.sizes, len(batches), _MEMORY)
    for index, layer in enumerate(track(layers, "Measuring layers")):
        tensors = walk.step(model, index, counts[index], [layer.input, layer.output])
        apart = min(unseen, counts[index] - 1)
        seen = ((t[layer.input], [t[layer.output]]) for t in islice(tensors, apart, None))
        rows = observe(layer, seen, counts[index] - apart, shares.get(layer.name, 0.0), rng, effort=0.3)
        scale, spectra = channel_weights(tail_of(draft, layer, varying)), {}
        for form in _promising_forms(layer):
            taps = layer.shape[3] if form is Form.SPATIAL else 1
            matrix = as_matrix(layer, form) * np.repeat(scale, taps)[:, None]
            spectra[form] = weighted_spectrum(matrix, np.ascontiguousarray(middle_tap(rows.x, taps)), rows.worth)
        yield Directions(layer, spectra, scale, rows.mean, rows.beside[0].mean(axis=0)), walk


def survey(
    model: Model,
    layers: Sequence[Layer],
    batches: Sequence[Feeds],
    shares: Mapping[str, float],
    device: Device,
    rng: np.random.Generator,
) -> list[Surveyed]:
    """The trials run on other batches than the directions come from, which would flatter a layer with few rows."""
    trials, tried, surveyed = Trials(model), math.ceil(_TRIED * len(batches)), []
    for found, walk in directions(model, layers, batches, shares, device, rng, tried):
        layer, channel = found.layer, _losses(found.spectra[Form.CHANNEL])
        run = walk.runner(model, [layer.output], walk.states[0])
        harm = trials.at(layer, walk, [run(state) for state in walk.states[:tried]])
        ranks = _trial_ranks(layer, channel)
        gains = [harm(partial(found.truncated, rank=rank)) / (channel[rank] or 1.0) for rank in ranks]
        curves = {form: _harm(_losses(spectrum), channel[ranks], gains) for form, spectrum in found.spectra.items()}
        surveyed.append(Surveyed(layer, curves))
    return surveyed


def _promising_forms(layer: Layer) -> list[Form]:
    """Windows that do not overlap, as in a patch embedding, are a linear layer in all but name."""
    overlapping = layer.shape[2:] and layer.attrs.get("strides", [1])[-1] < layer.shape[-1]
    return forms(layer) if overlapping else [Form.CHANNEL]


def _trial_ranks(layer: Layer, losses: Array) -> list[int]:
    """A typical rank and a low one, each losing enough to be measured."""
    measurable = int(np.sum(losses[1:] > 1e-4 * losses[0]))
    return sorted({max(min(int(share * break_even(layer)), measurable), 1) for share in _TRIAL_SHARES}, reverse=True)


def _harm(losses: Array, tried: Array, gains: Sequence[float]) -> Array:
    """The harm for each unit of loss follows a power law between the trials, and is constant beyond them."""
    at, known, values = (np.log(np.maximum(each, 1e-300)) for each in (losses, tried, gains))
    return np.maximum.accumulate((losses * np.exp(np.interp(at, known, values)))[::-1])[::-1]


def _losses(spectrum: Spectrum) -> Array:
    """The energy lost at each rank, from 0."""
    return np.append(np.cumsum(spectrum.energies[::-1])[::-1], 0.0)


def survey_weights(layers: Sequence[Layer]) -> list[Surveyed]:
    """Without data, all that can be known: the share of its weights' energy that a layer loses."""
    spectra = (
        (layer, {f: decompose(as_matrix(layer, f)) for f in forms(layer)}) for layer in track(layers, "Decomposing")
    )
    return [Surveyed(layer, {f: _losses(s) / (s.total or 1.0) for f, s in each.items()}) for layer, each in spectra]
