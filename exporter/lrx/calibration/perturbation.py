"""Perturbing one layer's output, to see how far the model's output moves."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from lrx.calibration.activations import ActivationCache, Runner
from lrx.calibration.dense_outputs import with_dense_outputs
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.runtime.context import Context
from lrx.runtime.devices import Device

_BLOCK = 8  # layers in each session that runs the rest of the model
_NOISE = 0.1  # of a layer's typical output
_FIRST_TOKEN_LIMIT = 0.7  # first tokens are few, so the other tokens always keep some of the weight


class Downstream:
    """Runs the rest of a model from any layer's output.

    A session for all the rest at each layer would take time with the square of the depth. So the model is cut into
    blocks, whose sessions are built once. `cache` stops at each layer's input.
    """

    def __init__(self, model: Model, layers: Sequence[Layer], batches: Sequence[Feeds], device: Device) -> None:
        model, self._stages = with_dense_outputs(model)
        self.cache = ActivationCache(model, [layer.input for layer in layers], batches, device)
        self._layers = layers
        self._outputs = [spec.name for spec in model.outputs if spec.dtype.kind == "f"]
        blocks = [[layer.output for layer in layers[i : i + _BLOCK]] for i in range(0, len(layers), _BLOCK)]
        self._ends = [*self.cache.segments.frontiers(blocks)[:-1], self._outputs]
        self._runners: dict[int, Runner] = {}
        self._exact: list[Feeds] = []

    def output_error(self, index: int, states: Sequence[Feeds]) -> Callable[[Iterable[Array]], float]:
        """A function from other outputs of layer `index`, one for each of `states`, to the error that they cause."""
        name = self._layers[index].output
        block = index // _BLOCK
        finish_block = self.cache.runner(self._ends[block], states[0])
        self._runners.pop(block, None)

        def run(state: Feeds) -> Feeds:
            return self._after(block, finish_block(state))

        self._exact += [run(state) for state in states[len(self._exact) :]]
        judged = [output for output in self._outputs if self._stages[output] == self._stages[name]]

        def error(outputs: Iterable[Array]) -> float:
            changed = (s | {name: output.astype(s[name].dtype)} for s, output in zip(states, outputs, strict=True))
            runs = zip(map(run, changed), self._exact, strict=False)
            return float(np.mean([sum(_distance(new[x], old[x]) for x in judged) for new, old in runs]))

        return error

    def _after(self, block: int, tensors: Feeds) -> Feeds:
        state = {name: tensors[name] for name in self._ends[block]}
        for later in range(block + 1, len(self._ends)):
            if later not in self._runners:
                self._runners[later] = self.cache.runner(self._ends[later], state)
            tensors = self._runners[later](state)
            state = {name: tensors[name] for name in self._ends[later]}
        return state


def first_token_shares(model: Model, layers: Sequence[Layer], batch: Feeds, context: Context) -> dict[str, float]:
    """For each layer that runs along a sequence, how much of its fit should go to the first token.

    A transformer's class token is one row in hundreds and unlike the rest, yet late in the network it decides nearly
    everything. Fitted as just one more row, it is wrecked.
    """
    (shapes,) = measure_shapes(model, [layer.output for layer in layers if layer.op == "MatMul"], batch)
    along = [layer for layer in layers if len(shapes.get(layer.output, ())) == 3 and shapes[layer.output][1] > 1]
    if not along:
        return {}
    downstream = Downstream(model, along, [batch], context.device)
    rng = context.rng()
    shares = {}
    for index, layer in enumerate(context.progress.track(along, "Weighing tokens")):
        (state,) = downstream.cache.advance(index, 1, [layer.output])
        y = state[layer.output].astype(np.float32)
        noise = _NOISE * np.median(y.std(axis=-1)) * rng.standard_normal(y.shape, np.float32)
        is_first = (np.arange(y.shape[1]) == 0)[:, None]
        error = downstream.output_error(index, [state])
        first = error([y + noise * is_first])
        rest = error([y + noise * ~is_first])
        shares[layer.name] = _FIRST_TOKEN_LIMIT * first / (first + rest or 1.0)
    return shares


def _distance(output: Array, exact: Array) -> float:
    """Squared error relative to the output's variance. On few inputs it is far steadier than KL."""
    exact = exact.astype(np.float64)
    return float(np.mean((output - exact) ** 2) / (exact.var() or 1.0)) if exact.size else 0.0
