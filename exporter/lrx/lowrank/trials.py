"""Trials: disturb one layer's output, and see how far the model's output moves."""

from collections.abc import Callable, Sequence

import numpy as np

from lrx.core.progress import track
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.walk import Walk
from lrx.runtime.devices import Device

_NOISE = 0.1  # of a layer's typical output
_TRUST = 0.7  # first tokens are few, so the other tokens always keep some of the say


class Trials:
    """Runs the rest of the model from one layer's output, on a few batches that have walked up to it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = [spec.name for spec in model.outputs if spec.dtype.kind == "f"]
        self._exact: list[Feeds] = []

    def at(self, layer: Layer, walk: Walk, states: Sequence[Feeds]) -> Callable[[Callable[[Array], Array]], float]:
        """A function from a disturbance of the layer's output, which `states` hold, to the harm that it does."""
        run = walk.runner(self._model, self._outputs, states[0])
        for state in states[len(self._exact) :]:
            self._exact.append({name: values for name, values in run(state).items() if name in self._outputs})

        def harm(disturb: Callable[[Array], Array]) -> float:
            changed = (s | {layer.output: disturb(s[layer.output]).astype(s[layer.output].dtype)} for s in states)
            return float(np.mean([_distance(run(s), exact) for s, exact in zip(changed, self._exact, strict=False)]))

        return harm


def first_token_shares(
    model: Model, layers: Sequence[Layer], batch: Feeds, device: Device, rng: np.random.Generator
) -> dict[str, float]:
    """For each layer that runs along a sequence, how much of its fit should go to the first token.

    A transformer's class token is one row in hundreds and unlike the rest, yet late in the network it decides nearly
    everything. Fitted as just one more row, it is wrecked.
    """
    (shapes,) = measure_shapes(model, [layer.output for layer in layers if layer.op == "MatMul"], batch)
    along = [layer for layer in layers if len(shapes.get(layer.output, ())) == 3 and shapes[layer.output][1] > 1]
    if not along:
        return {}
    walk, trials, shares = Walk(model, [layer.input for layer in along], [batch], device), Trials(model), {}
    for index, layer in enumerate(track(along, "Weighing tokens")):
        (state,) = walk.step(model, index, 1, [layer.output])
        y = state[layer.output].astype(np.float32)
        noise = _NOISE * np.median(y.std(axis=-1)) * rng.standard_normal(y.shape, np.float32)
        is_first = (np.arange(y.shape[1]) == 0)[:, None]
        harm = trials.at(layer, walk, [state])
        first, rest = (harm((noise * where).__add__) for where in (is_first, ~is_first))
        shares[layer.name] = _TRUST * first / (first + rest or 1.0)
    return shares


def _distance(outputs: Feeds, exact: Feeds) -> float:
    """Squared error relative to each output's spread. On few inputs it is far steadier than KL."""
    pairs = ((outputs[name].astype(np.float64), dense.astype(np.float64)) for name, dense in exact.items())
    return float(sum(np.mean((new - old) ** 2) / (old.var() or 1.0) for new, old in pairs))
